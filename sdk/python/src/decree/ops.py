"""The operations on the shards. Keys are text, and values are text or any bytes."""

from dataclasses import dataclass

from ._wire import Json, b64, binary, dumps, int64, utf8
from .errors import Invalid
from .outbox import Event


@dataclass(frozen=True)
class Op:
    """One operation of a request. Make it with this module's functions."""

    kind: str
    fields: Json

    @property
    def key(self) -> str:
        return str(self.fields.get("key", self.fields.get("prefix", "")))

    @property
    def writes(self) -> bool:
        return self.kind not in ("get", "scan", "check")


def _keyed(kind: str, key: str, **fields: object) -> Op:
    utf8("key", key)
    return Op(kind, {"key": key, **fields})


def get(key: str) -> Op:
    return _keyed("get", key)


def scan(prefix: str, *, after: str = "", limit: int = 0) -> Op:
    """Reads one page of the keys with a prefix."""
    return Op("scan", {"prefix": prefix, "after": after, "limit": limit})


def put(key: str, value: str | bytes) -> Op:
    return _keyed("put", key, binary_value=b64(binary("value", value)))


def delete(key: str) -> Op:
    return _keyed("delete", key)


def add(key: str, delta: int, *, min: int | None = None, max: int | None = None) -> Op:
    """Changes a 64-bit number, for which a missing key counts as 0. Passing a bound aborts."""
    bounds = {name: int64(name, n) for name, n in (("min", min), ("max", max)) if n is not None}
    return _keyed("add", key, delta=int64("delta", delta), **bounds)


def check_exists(key: str) -> Op:
    return _keyed("check", key, exists=True)


def check_missing(key: str) -> Op:
    return _keyed("check", key, exists=False)


def check_equals(key: str, value: str | bytes) -> Op:
    return _keyed("check", key, equals_binary=b64(binary("value", value)))


def check_differs(key: str, value: str) -> Op:
    return _keyed("check", key, differs=utf8("value", value).decode())


def check_at_least(key: str, number: int) -> Op:
    return _keyed("check", key, at_least=int64("number", number))


def check_at_most(key: str, number: int) -> Op:
    return _keyed("check", key, at_most=int64("number", number))


def check_above(key: str, number: int) -> Op:
    return _keyed("check", key, above=int64("number", number))


def check_below(key: str, number: int) -> Op:
    return _keyed("check", key, below=int64("number", number))


def check_version(key: str, version: str) -> Op:
    """Aborts if the key was written since a `Read` gave this version."""
    return _keyed("check", key, version=version)


def check_scan_version(prefix: str, version: str) -> Op:
    """Aborts if any key with the prefix has changed since a `Page` gave this version."""
    return _keyed("check", prefix, scan_version=version)


def emit(event: Event) -> Op:
    """Puts an event in the shards' outbox."""
    return Op("emit", dict(vars(event)))


def signal_workflow(name: str, signal: str, value: object = None) -> Op:
    """Sends a run a signal if the request commits."""
    fields = {"name": signal, "value": dumps("signal's value", value)}
    return Op("workflow", {"name": name, "signal": fields})


def _encode(ops: tuple[Op, ...] | list[Op]) -> list[Json]:
    for op in ops:
        if not isinstance(op, Op):
            raise Invalid(f"{op!r:.40} is not an operation from decree.ops")
    return [{op.kind: op.fields} for op in ops]
