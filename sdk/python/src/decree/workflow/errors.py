"""What a workflow's function raises and catches."""

from collections.abc import Sequence

from .._failure import chain, describe
from .._wire import line
from ..errors import CheckFailed
from ._events import MAX_TEXT_BYTES, Event

_MAX_CAUSES = 8


class Failure(Exception):
    """Raise it from a workflow's function to have the run's undos run.

    Any other exception is taken for a bug, and parks the run as stuck.
    """


class StepFailed(Failure):
    """How a step, a sleep, a wait or a child has failed. A replay has only these texts."""

    _kind = ""  # as the Go SDK words it among an event's causes

    def __init__(self, step: str, message: str, causes: Sequence[str] = ()) -> None:
        super().__init__(step, message, causes)
        self.step, self.message = step, message
        self.causes = tuple(causes)
        """The texts of the step's error, and of those that it was raised from."""

    def __str__(self) -> str:
        return f"{self.step}: {self.message}" if self.step else self.message


class StepRefused(StepFailed):
    """The step was refused, or the child was compensated."""

    _kind = "the step was refused"


class Cancelled(StepFailed):
    """The run or the branch was cancelled. Let it pass."""

    _kind = "the run or its branch was cancelled"


class TimedOut(StepFailed):
    """No signal came in time."""

    _kind = "no signal came in time"


class Continue(Exception):
    """Raise it from the workflow's own function to begin afresh, with an empty history.

    The run keeps its name, its status and the signals that it has not awaited. Its steps so far are
    never undone.
    """

    def __init__(self, input: object) -> None:
        super().__init__("Continue counts only when the workflow's own function raises it")
        self.input = input


def _error_of(step: str, event: Event) -> StepFailed:
    kinds = {"refused": StepRefused, "cancelled": Cancelled, "timed_out": TimedOut}
    return kinds.get(event.failure, StepFailed)(step, event.error, event.causes)


def _causes_of(error: BaseException) -> list[str]:
    """Keeps the innermost if they are too many."""
    texts: list[str] = []
    for each in chain(error):
        texts.append(line(describe(each)))
        if isinstance(each, StepFailed):
            texts += [each._kind, *each.causes]
        elif isinstance(each, CheckFailed):
            texts.append("check failed")
    fitting = [text for text in dict.fromkeys(texts) if 0 < len(text.encode()) <= MAX_TEXT_BYTES]
    return fitting[-_MAX_CAUSES:]
