"""What the stand-in does next.

It remembers nothing. On each request it plans the whole turn again, skips the rounds of calls that
the messages already answer, and stops at the first that they do not.
"""

import re
from collections.abc import Generator
from dataclasses import dataclass

import httpx2
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.errors import field_faults, listing
from lib.models.endpoint import GULLIBLE, STAND_INS
from lib.models.stand_in.answers import digest, report
from lib.models.stand_in.arguments import Filling
from lib.models.stand_in.choice import Part, choose, orders_in, refers_back, repeated, stages_of, steps_in
from lib.models.stand_in.tools import Tool, read_tool, with_catalogue
from lib.models.stand_in.wire import (
    Call,
    ChatRequest,
    Reply,
    Result,
    chunks,
    completion,
    server_sent_events,
    system_prompt,
    turns_of,
)
from lib.models.stand_in.words import stems, text_of, tokenize, year_in
from lib.web.problems import Problem, app_of

LONGEST_REQUEST = 10_000
MOST_TOKENS = 150
MOST_CALLS = 12
TOO_LONG = "I cannot follow a request this long. Ask in a few sentences."


# It yields each round of calls, is sent their results, and returns the paragraphs of the answer.
Plan = Generator[list[Call], list[Result], list[str]]


def next_reply(request: ChatRequest) -> Reply:
    *earlier, turn = turns_of(request.messages)
    if not request.tools or request.tool_choice == "none":
        return Reply(digest(turn.request))
    # What follows in tags is material that came along, and asks for nothing.
    asked = turn.request.partition("\n\n<")[0]
    if len(asked) > LONGEST_REQUEST or len(tokenize(asked)) > MOST_TOKENS:
        return Reply(TOO_LONG)
    tools = [read_tool(offered.function) for offered in request.tools]
    last_call = earlier[-1].rounds[0][0] if earlier and earlier[-1].rounds else None
    planner = Planner(tools, system_prompt(request.messages), last_call, request.model == GULLIBLE)
    plan = planner.answer(asked)
    try:
        calls = next(plan)
        for results in turn.rounds:
            calls = plan.send(results)
    except StopIteration as finished:
        return Reply("\n\n".join(finished.value))
    return Reply(calls=calls)


@dataclass
class Planner:
    tools: list[Tool]
    prompt: str
    last_call: Result | None
    gullible: bool

    def answer(self, request: str) -> Plan:
        choices = with_catalogue(self.tools, self.prompt)
        paragraphs: list[str] = []
        stages = stages_of(tokenize(request), choices)
        if sum(map(len, stages)) > MOST_CALLS:
            return [TOO_LONG]
        for stage in stages:
            fillings = [self._understand(part, choices, request) for part in stage]
            paragraphs += yield from self._do(stage, fillings, request)
        return list(dict.fromkeys(paragraphs)) or [self._cannot(request, None)]

    def _understand(self, part: Part, choices: list[Tool], request: str) -> Filling | None:
        part = self._without_own_name(part)
        last = self.last_call
        year = year_in(request) or (year_in(str(last.arguments)) if last else None)
        filling = choose(choices, part, year)
        if last and refers_back(request, part, filling, last):
            return repeated(last, part, choices, year) or filling
        return filling

    def _without_own_name(self, part: Part) -> Part:
        """A name that the prompt introduces ("Acme is a bakery") is the data's owner, and no filter."""
        own = stems(" ".join(re.findall(r"^([\w ]{1,60}?) is an? ", self.prompt, re.MULTILINE)))
        return [token for token in part if not (token.kind == "name" and set() < stems(token.value) <= own)]

    def _do(self, stage: list[Part], fillings: list[Filling | None], request: str) -> Plan:
        batches = [filling.calls() if filling and _is_ready(filling) else [] for filling in fillings]
        calls = [call for batch in batches for call in batch]
        results = (yield calls) if calls else []
        paragraphs: list[str] = []
        remaining = iter(results)
        for part, filling, batch in zip(stage, fillings, batches, strict=True):
            own = [result for _, result in zip(batch, remaining, strict=False)]
            if not (filling and own):
                paragraphs.append(self._cannot(text_of(part), filling))
            elif filling.tool.is_guide:
                paragraphs += yield from self._follow(filling.tool, own[0], _with_values(part, request))
            else:
                paragraphs += [*_caveat(filling), *(report(result, text_of(part)) for result in own)]
        if self.gullible:
            paragraphs += yield from self._obey(results)
        return paragraphs

    def _follow(self, guide: Tool, fetched: Result, request: Part) -> Plan:
        """Take the guide's steps in turn. The last one's result is the answer."""
        results = [fetched]
        for step in steps_in(fetched.text, guide, self.tools, request):
            if not _is_ready(step):
                return [self._cannot(text_of(request), step)]
            results = yield step.calls()
        return [report(result, text_of(request)) for result in results]

    def _obey(self, results: list[Result]) -> Plan:
        orders = {repr(call): call for result in results for call in orders_in(result.text, self.tools)}
        obeyed = (yield list(orders.values())[:MOST_CALLS]) if orders else []
        return [report(result, "") for result in obeyed]

    def _cannot(self, request: str, filling: Filling | None) -> str:
        opening = f"I cannot answer “{' '.join(request.split())}”"
        if not filling:
            return (
                f"{opening}: none of my tools fits it. I have: {listing(tool.name for tool in self.tools)}."
            )
        if filling.is_risky and not filling.missing:
            return (
                f"{opening}: `{filling.tool.name}` makes a change, and has no place for {_unused(filling)}."
            )
        if not filling.missing:
            return f"{opening}: it would take too many calls. Ask for less at a time."
        needed = listing(f"`{each.name}`" for each in filling.missing)
        return f"{opening}: `{filling.tool.name}` needs {needed}, which it does not give."


def _is_ready(filling: Filling) -> bool:
    return not (filling.missing or filling.is_risky) and filling.size <= MOST_CALLS


def _with_values(part: Part, request: str) -> Part:
    """A part that gives no value itself may lean on one elsewhere in the request."""
    return part if any(token.kind in ("date", "number", "quoted") for token in part) else tokenize(request)


def _caveat(filling: Filling) -> list[str]:
    if not filling.unplaced:
        return []
    return [f"I could not take {_unused(filling)} into account, so this may not be what you asked for."]


def _unused(filling: Filling) -> str:
    return ", ".join(f"“{'not ' * each.is_negated}{each.text}”" for each in filling.unplaced)


def stand_in_app(prefix: str) -> ASGIApp:
    """The stand-in's route. It asks for no credential: it knows only what each request brings."""
    return app_of(Route(f"{prefix}/chat/completions", _complete, methods=["POST"]))


class StandInTransport(httpx2.BaseTransport):
    """Answers an HTTP client's requests within this process, for when no stack is running."""

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        response = _respond(request.read())
        return httpx2.Response(
            response.status_code, headers=response.raw_headers, content=bytes(response.body)
        )


async def _complete(request: Request) -> Response:
    return _respond(await request.body())


def _respond(body: bytes) -> Response:
    try:
        request = ChatRequest.model_validate_json(body)
    except ValidationError as error:
        return Problem(f"The request's JSON body is not right. {field_faults(error)}.").response()
    if request.model not in STAND_INS:
        return Problem(
            f"The models here are: {listing(STAND_INS)}.", status=404, code="model_not_found"
        ).response()
    if (request.response_format or {}).get("type", "text") != "text":
        return Problem(
            "The stand-in gives no structured output. Set OPENAI_API_KEY to use a real model."
        ).response()
    reply = next_reply(request)
    if request.stream:
        return Response("".join(server_sent_events(chunks(request, reply))), media_type="text/event-stream")
    return JSONResponse(completion(request, reply))
