"""A Slack bot from three small processors: normalise, think, run."""

from pathlib import Path

from lib.events import Append, Event, ProcessorRuntime, Workshop, define_processor, run_workshop_main
from lib.events.agent import model_or_script
from lib.events.codemode import codemode_processor, codemode_prompt, python_blocks
from lib.events.slack import slack_functions, slack_message
from lib.events.slack.loopback import loopback_slack
from lib.events.testing import wait_for_event

SCRIPT = Path(__file__).with_name("scripted_replies.yaml")
ONE_BLOCK = "You get one try: write one block that answers the message with ctx.slack.reply.\n\n"
OUTCOMES = ("codemode-result-added", "no-code-written", "error-occurred")


async def normalise(event: Event, state: None, append: Append) -> None:
    """Commands, mentions and direct messages look alike from here on."""
    if message := slack_message(event):
        await append({"type": "question-asked", "payload": {"offset": event.offset, "text": message.text}})


async def main(workshop: Workshop) -> None:
    client, model = workshop.client, model_or_script(workshop, SCRIPT)

    async def think(event: Event, state: None, append: Append) -> None:
        """One question, one call: no history, no streaming. Without the author check, anyone could ask."""
        if event.type == "question-asked" and event.author == workshop.user_id:
            question = "The Slack message at offset {offset} says: {text}".format(**event.payload)
            answer = await model.ainvoke(
                [("system", ONE_BLOCK + codemode_prompt(extras)), ("user", question)]
            )
            if blocks := python_blocks(answer.text):
                await append({"type": "codemode-block-added", "payload": blocks[0]})
            else:
                await append({"type": "no-code-written", "payload": {"text": answer.text}})

    async with loopback_slack(workshop) as slack:
        extras = slack_functions(slack.web_client())
        async with (
            ProcessorRuntime(client, define_processor(slug="normalise", after_append=normalise), slack.path),
            ProcessorRuntime(client, define_processor(slug="think", after_append=think), slack.path),
            # To run, codemode needs no agent: a block is a block, whichever processor added it.
            ProcessorRuntime(client, codemode_processor(workshop, extras), slack.path),
        ):
            await slack.command("What is 17 * 23?")
            await wait_for_event(client, slack.path, lambda event: event.type in OUTCOMES, timeout=600)

    for event in await client.read(slack.path):
        print(event.offset, event.author, event.type, "" if event.author == "@slack" else event.payload)
    print("\nSlack received:", [post["text"] for post in slack.posts])


if __name__ == "__main__":
    run_workshop_main(main)
