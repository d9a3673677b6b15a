# Scripted replies, written in advance. They take the place of a model when none is set up.
# The first entry whose `when` is found in the newest input is said. `recall` searches all input so far.

- when: revenue in (?P<month>\d{4}-\d\d)
  say: |
    I will look it up.
    ```python
    revenue = await ctx.mcp.call("query_revenue", {"month": "$month"})
    print(f"Total: {revenue['total_vnd']:,} VND")
    ```

- when: long story
  seconds_per_word: 2
  say: >
    Once upon a time there was a small shop in Hanoi that sold one kind of cable, and its owner wrote
    every sale in a book, and never crossed out a line, and so could always tell what had happened.

- when: 'Total: (?P<total>[\d,]+ VND)'
  say: The revenue was $total.

- when: agent at (?P<path>[\w./-]*\w)
  recall: 'Total: (?P<total>[\d,]+ VND)'
  say: |
    ```python
    news = {"type": "llm-input-added", "payload": {"content": "News from Alice: the revenue was $total."}}
    await ctx.streams.append(news, "$path")
    print("Sent.")
    ```

- when: Sent\.
  say: I have passed it on.

- when: News from Alice
  say: Thank you, Alice.

- when: block failed
  say: My code failed. The error above says why.
