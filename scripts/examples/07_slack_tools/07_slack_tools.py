"""A tool added to `ctx` by an event, called directly and by the agent; and Slack's Web API in a block."""

from pathlib import Path

from lib.events import ProcessorRuntime, Workshop, run_workshop_main
from lib.events.agent import agent_processor, model_or_script
from lib.events.codemode import codemode_processor, codemode_prompt, show_turn
from lib.events.slack import slack_functions, slack_processor
from lib.events.slack.loopback import loopback_slack
from lib.events.testing import wait_for_event

SCRIPT = Path(__file__).with_name("scripted_replies.yaml")

TOOL = '''
async def reply_to_slack(text: str) -> None:
    """Answer the newest Slack message. Prefer this to ctx.slack.reply."""
    message = await ctx.streams.latest("invalid-event-appended")
    await ctx.slack.reply(message["offset"], text)
'''
BLOCK = 'await ctx.reply_to_slack("One moment, please.")'


async def main(workshop: Workshop) -> None:
    client, model = workshop.client, model_or_script(workshop, SCRIPT)

    async with loopback_slack(workshop) as slack:
        # A real slack_sdk.WebClient. It holds the bot's token, which no block can see.
        extras, path = slack_functions(slack.web_client()), slack.path
        agent = agent_processor(workshop, model, codemode_prompt(extras))

        async with ProcessorRuntime(client, codemode_processor(workshop, extras), path):
            await slack.command("Greet me by my real name, and tell the channel that I am here.")
            tool = {"name": "reply_to_slack", "code": TOOL}
            await client.append(path, {"type": "codemode-tool-added", "payload": tool})

            # No agent is running yet: this block is ours.
            await client.append(path, {"type": "codemode-block-added", "payload": {"code": BLOCK}})
            await wait_for_event(client, path, "codemode-result-added")

            # These two start late, and miss nothing.
            async with ProcessorRuntime(client, slack_processor(), path):
                await wait_for_event(client, path, "llm-input-added")
                async with ProcessorRuntime(client, agent, path):
                    await show_turn(client, path)

    print("\nSlack received:")
    for post in slack.posts:
        print(f"{post['via']}: {post['text']!r}")


if __name__ == "__main__":
    run_workshop_main(main)
