"""Events, and their insertion into an outbox table in the application's own transaction."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, LiteralString, cast
from urllib.parse import unquote

from ._wire import utf8
from .errors import Invalid

_LIMITS = {"id": 128, "aggregatetype": 1024, "aggregateid": 1024, "type": 1024, "payload": 1 << 20}
_TABLE = re.compile(r"(\w{1,63}\.)?\w{1,58}", re.ASCII)
WEBHOOK_HEADERS = ("Ce-Id", "Ce-Aggregatetype", "Ce-Subject", "Ce-Type")
BROKER_HEADERS = ("id", "aggregatetype", "aggregateid", "type")


@dataclass(frozen=True, kw_only=True)
class Event:
    """Events with one `aggregateid` are delivered in order. One without an id gets a random one."""

    aggregatetype: str
    aggregateid: str
    type: str
    payload: str = ""
    id: str = ""

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            size = len(utf8(f"event's {name}", getattr(self, name)))
            if size > limit:
                raise Invalid(f"the event's {name} has {size} bytes; the limit is {limit}")
            if not size and name not in ("id", "payload"):
                raise Invalid(f"the event's {name} is empty")

    @classmethod
    def read(
        cls,
        header: Callable[[str], str | None],
        body: bytes,
        names: tuple[str, str, str, str] = WEBHOOK_HEADERS,
    ) -> "Event":
        """Puts together what a relay sent to a webhook, or with `BROKER_HEADERS` to a broker."""
        try:
            values = [unquote(header(name) or "", errors="strict") for name in names]
            payload = body.decode()
        except UnicodeDecodeError:
            raise Invalid("the event is not UTF-8 text") from None
        if "" in values:
            raise Invalid(f"the header {names[values.index('')]} is missing")
        return cls(**dict(zip(BROKER_HEADERS, values, strict=True)), payload=payload)


class Outbox:
    """A table of events, given as [SCHEMA.]NAME."""

    def __init__(self, dialect: Literal["postgres", "mysql"], table: str = "outbox") -> None:
        if dialect not in ("postgres", "mysql"):
            raise Invalid(f"the dialect {dialect!r:.40} is neither postgres nor mysql")
        if not _TABLE.fullmatch(table):
            raise Invalid(
                f"the table {table!r:.80} is not [SCHEMA.]NAME, with up to 58 letters, digits and _"
            )
        quote = '"' if dialect == "postgres" else "`"
        self._table = ".".join(quote + part + quote for part in table.split("."))

    def insert(self, event: Event) -> tuple[LiteralString, tuple[str | None, ...]]:
        """Returns a statement and its arguments, as in `cursor.execute(*outbox.insert(event))`."""
        columns = "id, aggregatetype, aggregateid, type, payload"
        statement = f"INSERT INTO {self._table} ({columns}) VALUES (%s, %s, %s, %s, %s)"
        id = event.id or str(uuid.uuid4())
        values = (id, event.aggregatetype, event.aggregateid, event.type, event.payload or None)
        return cast(LiteralString, statement), values  # type: ignore[redundant-cast]
