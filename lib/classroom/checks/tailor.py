"""An agent that stops to ask, without a model: the other side of the exercise on input-required."""

from a2a.helpers import new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue

from lib.a2a_framework.watch import task_for, updater_for

COLOURS = ("red", "blue")


class Tailor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        updater = updater_for(context, event_queue)
        if not context.current_task:
            await event_queue.enqueue_event(task_for(context))
        if colour := next((colour for colour in COLOURS if colour in context.get_user_input()), None):
            await updater.add_artifact([new_text_part(f"One {colour} shirt.")])
            await updater.complete()
        else:
            await updater.requires_input(updater.new_agent_message([new_text_part("Which colour?")]))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """There is nothing to undo."""
