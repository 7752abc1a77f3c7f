"""Commands and replies, as both forms have them."""

import base64
import json
from collections import defaultdict
from urllib.parse import parse_qsl

import decree
from decree import ops

KINDS = {
    "aborted": decree.Aborted,
    "unknown": decree.Unknown,
    "check_failed": decree.CheckFailed,
    "conflict": decree.Conflict,
    "wrong_resource": decree.WrongResource,
    "invalid": decree.Invalid,
    "unavailable": decree.Unavailable,
    "name_reused": decree.NameReused,
    "not_found": decree.NotFound,
    "wrong_state": decree.WrongState,
    "snapshot_too_old": decree.SnapshotTooOld,
    "already_committed": decree.AlreadyCommitted,
}
CHANGE = "UPDATE accounts SET balance = balance + %s WHERE id = %s"
DUPLICATE = "INSERT INTO accounts (id, balance) VALUES (%s, 0)"
SUM = "SELECT sum(balance) FROM accounts"
OUTBOX = decree.Outbox("postgres")


class Own(Exception):
    """The error that `fail` asks for."""


def command_of(line):
    command = defaultdict(str, {key: value for key, value in json.loads(line).items() if value})
    command["timeout"] = int(command["timeout_ms"] or 0) / 1000 or None
    command["id"], command["amount"] = int(command["id"] or 0), int(command["amount"] or 0)
    return command


def query_of(text):
    query = defaultdict(str, parse_qsl(text))
    query["id"], query["amount"] = int(query["id"]), int(query["amount"])
    return query


def event_of(id="", key="test", payload=""):
    return decree.Event(id=id, aggregatetype="test", aggregateid=key, type="test", payload=payload)


def op_of(op):
    key, value = op.get("key", ""), base64.b64decode(op.get("value") or "")
    match op["op"]:
        case "put":
            return ops.put(key, value)
        case "add":
            return ops.add(key, int(op.get("delta") or 0), min=int(op["min"]) if op.get("min") else None)
        case "at_least":
            return ops.check_at_least(key, int(op.get("number") or 0))
        case "emit":
            return ops.emit(event_of(key=key, payload=value.decode()))
        case kind:
            return {"get": ops.get, "scan": ops.scan, "delete": ops.delete}[kind](key)


def reads_of(reads):
    return [{"key": r.key, "found": r.found, "value": base64.b64encode(r.value).decode()} for r in reads]


def result_of(result):
    fields = {name: getattr(result, name) for name in ("outcome", "cause", "replayed", "at")}
    return fields | {"response": result.response.decode(), "reads": reads_of(result.reads)}


def failure_of(error):
    kinds = [name for name, kind in (KINDS | {"own": Own}).items() if isinstance(error, kind)]
    result = result_of(error.result) if isinstance(error, decree.OutcomeError) else {}
    return result | {"error": {"kinds": kinds, "message": f"{type(error).__name__}: {error}"}}


def say(reply):
    print(json.dumps(reply), flush=True)
