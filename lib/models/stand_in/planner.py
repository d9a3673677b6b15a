"""What the stand-in does next."""

import re

from lib.models.stand_in.wire import Call, ChatRequest, Reply, ToolSpec


def next_reply(request: ChatRequest) -> Reply:
    last = request.messages[-1]
    if last.role == "tool":
        return Reply(last.content)
    asked = set(re.findall(r"[a-z]{4,}", last.content.lower()))

    def overlap(tool: ToolSpec) -> int:
        return len(asked & set(re.findall(r"[a-z]+", f"{tool.name} {tool.description}".lower())))

    tools = [tool.function for tool in request.tools or [] if not tool.function.parameters.get("required")]
    best = max(tools, key=overlap, default=None)
    return Reply(calls=[Call(best.name)]) if best and overlap(best) else Reply("I cannot answer that.")
