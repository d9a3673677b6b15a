"""An agent that acts by writing code: cancel and restart, a block that runs, a message to another agent."""

from pathlib import Path

from lib.events import PatternProcessorRuntime, Workshop, run_workshop_main
from lib.events.agent import agent_processor, model_or_script
from lib.events.codemode import codemode_processor, codemode_prompt, show_turn
from lib.events.testing import fresh_path, wait_for_event

SCRIPT = Path(__file__).with_name("scripted_replies.yaml")


async def main(workshop: Workshop) -> None:
    client, team = workshop.client, fresh_path("/agents")
    alice, bob = f"{team}/alice", f"{team}/bob"
    agent = agent_processor(workshop, model_or_script(workshop, SCRIPT), codemode_prompt())

    async def say(content: str) -> None:
        await client.append(alice, {"type": "llm-input-added", "payload": {"content": content}})

    # Neither processor calls the other. Each appends events that the other happens to read.
    async with (
        PatternProcessorRuntime(client, agent, f"{team}/*"),
        PatternProcessorRuntime(client, codemode_processor(workshop), f"{team}/*"),
    ):
        await say("Tell me a long story about our company.")
        await wait_for_event(
            client,
            alice,
            lambda event: event.type in ("llm-output-chunk-added", "llm-request-failed"),
            timeout=300,
        )
        await say("Never mind. What was the revenue in 2026-12?")
        seen = await show_turn(client, alice)

        await say("Tell that to the agent at ../bob.")
        await show_turn(client, alice, after=seen)
        if await client.read(bob):
            await show_turn(client, bob)


if __name__ == "__main__":
    run_workshop_main(main)
