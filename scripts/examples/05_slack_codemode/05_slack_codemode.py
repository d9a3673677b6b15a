"""A Slack bot: raw Slack JSON becomes YAML in the prompt, a block replies, and a second turn remembers."""

from pathlib import Path

from lib.events import ProcessorRuntime, Workshop, run_workshop_main
from lib.events.agent import agent_processor, model_or_script
from lib.events.codemode import codemode_processor, codemode_prompt, show_turn
from lib.events.slack import slack_functions, slack_processor
from lib.events.slack.loopback import loopback_slack

SCRIPT = Path(__file__).with_name("scripted_replies.yaml")


async def main(workshop: Workshop) -> None:
    client, model = workshop.client, model_or_script(workshop, SCRIPT)

    async with loopback_slack(workshop) as slack:
        extras = slack_functions(slack.web_client())
        async with (
            ProcessorRuntime(client, slack_processor(), slack.path),
            ProcessorRuntime(client, agent_processor(workshop, model, codemode_prompt(extras)), slack.path),
            ProcessorRuntime(client, codemode_processor(workshop, extras), slack.path),
        ):
            await slack.command("My favourite region is Da Nang.")
            seen = await show_turn(client, slack.path)

            await slack.mention("Which region do I like?")
            await show_turn(client, slack.path, after=seen)

    print("\nSlack received:")
    for post in slack.posts:
        print(f"{post['via']}: {post['text']!r}")


if __name__ == "__main__":
    run_workshop_main(main)
