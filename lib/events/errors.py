"""The ways in which the streams service says no. A client raises the same class that the service did."""

from lib.identity.client import Unreachable, problem_from
from lib.web.problems import Problem


class BadPath(Problem):
    code = "bad_path"


class WrongOffset(Problem):
    status = 412
    code = "wrong_offset"


class KeyConflict(Problem):
    status = 409
    code = "idempotency_conflict"


class StreamPaused(Problem):
    """The stream takes no events until it is resumed. Nothing is wrong with this one."""

    status = 409
    code = "stream_paused"


class RunawayLoop(Problem):
    """This event looks like a turn of an endless loop. It has paused the stream, and waits for a resume."""

    status = 409
    code = "runaway_loop"


class LoopEnded(Problem):
    """This event is a turn of a loop that a user has ended, and is dropped."""

    status = 409
    code = "loop_ended"


class NotStored(Problem):
    status = 507
    code = "not_stored"


class HostNotAllowed(Problem):
    code = "host_not_allowed"


def refusal_from(status: int, body: bytes) -> Problem:
    """Turn the service's answer back into the exception that it was."""
    problem = problem_from(status, body)
    kinds = BadPath, WrongOffset, KeyConflict, StreamPaused, RunawayLoop, LoopEnded, NotStored, HostNotAllowed
    for kind in kinds:
        if kind.code == problem.code:
            return kind(str(problem))
    return problem


def is_transient(error: BaseException) -> bool:
    """Whether the same request may well succeed later."""
    busy = isinstance(error, Problem) and (error.status == 429 or error.status >= 500)
    return busy or isinstance(error, Unreachable | StreamPaused | RunawayLoop)
