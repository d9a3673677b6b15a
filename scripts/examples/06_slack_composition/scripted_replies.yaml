# Scripted replies, written in advance. They take the place of a model when none is set up.
# The first entry whose `when` is found in the newest input is said. `recall` searches all input so far.

- when: 'at offset (?P<offset>\d+) says: What is (?P<sum>[\d +*/-]+)\?'
  say: |
    ```python
    await ctx.slack.reply($offset, f"$sum = {$sum}")
    ```
