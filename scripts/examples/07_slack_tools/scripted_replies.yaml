# Scripted replies, written in advance. They take the place of a model when none is set up.
# The first entry whose `when` is found in the newest input is said. `recall` searches all input so far.

- when: '(?s)channel_id: (?P<channel>\w+).*Greet me.*user_id: (?P<user>\w+)'
  say: |
    ```python
    name = (await ctx.slack_api.users_info(user="$user"))["user"]["real_name"]
    await ctx.reply_to_slack(f"Hello, {name}!")
    await ctx.slack_api.chat_postMessage(channel="$channel", text=f"{name} is here.")
    ```

- when: block succeeded
  say: I have answered in Slack.

- when: block failed
  say: My code failed. The error above says why.
