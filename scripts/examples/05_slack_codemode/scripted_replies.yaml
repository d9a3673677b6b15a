# Scripted replies, written in advance. They take the place of a model when none is set up.
# The first entry whose `when` is found in the newest input is said. `recall` searches all input so far.

- when: (?s)at offset (?P<offset>\d+).*favourite region is (?P<region>[\w ]+)
  say: |
    ```python
    await ctx.slack.reply($offset, "Noted: $region.")
    ```

- when: (?s)at offset (?P<offset>\d+).*Which region
  recall: favourite region is (?P<region>[\w ]+)
  say: |
    ```python
    await ctx.slack.reply($offset, "You told me that you like $region.")
    ```

- when: block succeeded
  say: I have answered in Slack.

- when: block failed
  say: My code failed. The error above says why.
