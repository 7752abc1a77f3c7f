"""Checks of what is sent, and the decoding of what comes back."""

import base64
import dataclasses
import json
import re
from typing import TYPE_CHECKING, Any, TypeVar

from .errors import Invalid, error_of
from .results import LatestAttempt, Page, Read, Result

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Json = dict[str, Any]
D = TypeVar("D", bound="DataclassInstance")

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
MAX_NAME_BYTES = 256
MAX_REASON_BYTES = 1 << 10
MAX_RESPONSE_BYTES = 64 << 10


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def utf8(what: str, text: str) -> bytes:
    if not isinstance(text, str):
        raise Invalid(f"the {what} must be a str, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Invalid(f"the {what} is not UTF-8 text") from None


def binary(what: str, value: str | bytes) -> bytes:
    return value if isinstance(value, bytes) else utf8(what, value)


def int64(what: str, number: int) -> str:
    if isinstance(number, bool) or not isinstance(number, int) or not -(2**63) <= number < 2**63:
        raise Invalid(f"the {what} must be an int of 64 bits, not {number!r:.40}")
    return str(int(number))


def check_name(name: str, what: str = "name", *, required: bool = False) -> str:
    if (size := len(utf8(what, name))) > MAX_NAME_BYTES:
        raise Invalid(f"the {what} has {size} bytes; the limit is {MAX_NAME_BYTES}")
    if CONTROL.search(name):
        raise Invalid(f"the {what} must be text without control characters")
    if required and not name:
        raise Invalid(f"the {what} is empty")
    return name


def check_response(response: str | bytes) -> bytes:
    data = binary("response", response)
    if len(data) > MAX_RESPONSE_BYTES:
        raise Invalid(f"the response has {len(data)} bytes; the limit is {MAX_RESPONSE_BYTES}")
    return data


def clip(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def line(text: str) -> str:
    """Makes text fit a reason or an event."""
    return clip(" ".join(filter(None, CONTROL.split(text))), MAX_REASON_BYTES)


def dumps(what: str, value: object) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"the {what} does not encode as JSON: {error}") from None
    return text


def loads(text: str) -> Any:
    return json.loads(text) if text else None


def fill(kind: type[D], message: Json) -> D:
    """Skips the fields that a later release has added."""
    return kind(**{f.name: message[f.name] for f in dataclasses.fields(kind) if f.name in message})


def _content(message: Json, name: str) -> bytes:
    text: str = message.get(name, "")
    return text.encode() or base64.b64decode(message.get("binary_" + name, ""))


def reads_of(message: Json) -> tuple[Read, ...]:
    return tuple(fill(Read, r | {"value": _content(r, "value")}) for r in message.get("reads", ()))


def pages_of(message: Json) -> tuple[Page, ...]:
    return tuple(fill(Page, page) for page in message.get("pages", ()))


def result_of(answer: Json, name: str = "") -> Result:
    attempt = answer.get("latest_attempt")
    decoded = {
        "outcome": answer.get("outcome", "unknown"),
        "name": answer.get("name") or name,
        "shards": tuple(answer.get("shards", ())),
        "reads": reads_of(answer),
        "pages": pages_of(answer),
        "response": _content(answer, "response"),
        "latest_attempt": fill(LatestAttempt, attempt) if attempt else None,
    }
    return fill(Result, answer | decoded)


def committed(result: Result, cause: BaseException | None = None) -> Result:
    """Raises any other outcome."""
    if result.outcome != "committed":
        raise error_of(result, cause)
    return result


def responded(result: Result, response: bytes, *, filler: bool = False) -> Result:
    """Gives a function's own commit its response, and hides a read that stood in for its work."""
    if filler:
        result = dataclasses.replace(result, shards=(), reads=result.reads * result.replayed)
    if result.replayed and result.name:
        return result
    return dataclasses.replace(result, response=response)
