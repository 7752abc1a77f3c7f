"""A history's events and their values, as every SDK has them."""

import json
from dataclasses import dataclass, field
from typing import Any

from .._wire import Json, dumps, fill
from ..errors import Invalid

MAX_VALUE_BYTES = 256 << 10
MAX_STATUS_BYTES = 4 << 10
MAX_TEXT_BYTES = 256

ENDING = ("undo", "compensating", "completed", "compensated")
HEARD = ("done", "failed", "retrying", "parked", "progress", "signal", "cancel", "retry", "resolved")

_WORDS = {
    "step": "the step",
    "atomic": "the atomic step",
    "undo": "the undo of",
    "timer": "the sleep",
    "await": "the await of",
    "child": "the child",
    "recorded": "the recorded value",
    "version": "a version of",
    "published": "a new status",
    "no_return": "the point of no return",
    "compensating": "a failure",
    "completed": "a result",
    "compensated": "the end of the undos",
    "signal": "a wait, and the signal",
}


def _varint(number: int) -> int:
    return max(1, (number.bit_length() + 6) // 7)


@dataclass(eq=False)
class Event:
    kind: str
    name: str = ""
    op: int = 0
    value: str = ""
    at_ms: int = 0
    until_ms: int = 0
    failure: str = "none"
    error: str = ""
    causes: list[str] = field(default_factory=list)
    tries: int = 0
    transaction: str = ""

    @classmethod
    def read(cls, message: Json) -> "Event":
        return fill(cls, message | {key: int(message.get(key, 0)) for key in ("at_ms", "until_ms")})

    def write(self) -> Json:
        return {key: value for key, value in vars(self).items() if value}

    @property
    def size(self) -> int:
        """Its length in protobuf, so that a history reaches its limit at one event in every SDK."""
        texts = [len(t.encode()) for t in (self.name, self.value, self.error, *self.causes) if t]
        numbers = [n for n in (1, self.op, self.at_ms, self.until_ms, self.tries) if n]
        framing = sum(1 + _varint(number) for number in texts + numbers)
        return framing + sum(texts) + 2 * (self.failure != "none")

    def __str__(self) -> str:
        words = _WORDS.get(self.kind, "a wait, and " + self.kind)
        return f"{words} {json.dumps(self.name, ensure_ascii=False)}" if self.name else words


def encode(what: str, value: Any, limit: int = MAX_VALUE_BYTES) -> str:
    """Refuses a value that a replay would get back as another."""
    text = dumps(what, value)
    if (size := len(text.encode())) > limit:
        raise Invalid(f"the {what} has {size} bytes; the limit is {limit >> 10} KiB")
    if json.loads(text) != value:
        raise Invalid(f"the {what} would change in JSON: use lists for tuples, and str for keys")
    return text
