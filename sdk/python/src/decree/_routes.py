"""The routes of the node's HTTP API that the SDK calls."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Route:
    path: str
    proof: str = ""
    """A field that a node's answer always has, and that a proxy's page would lack."""
    form: Literal["body", "query", "document"] = "body"
    changes: bool = False
    """It matters whether a send arrived."""
    timed: bool = False
    """It takes `timeout_ms`."""


CLOCK = Route("clock", "cluster", "query")
READ = Route("txn", "outcome", timed=True)
EXECUTE = Route("txn", "outcome", changes=True, timed=True)
OUTCOME = Route("outcome", "outcome", "query")
RESOURCE = Route("resource", "identity", "query")
LOCK = Route("lock", timed=True)
BEGIN = Route("begin", "transaction")
PREPARE = Route("prepare", "receipt", changes=True, timed=True)
TRY = Route("try", "receipt", changes=True, timed=True)
RENEW = Route("renew")
COMMIT = Route("commit", "outcome", changes=True)
ABORT = Route("abort", "outcome", changes=True)
FINISH = Route("finish")

SNAPSHOT = Route("snapshot", "at", timed=True)
KEEP = Route("snapshot/keep", "life_ms", timed=True)
HOLD = Route("snapshot/hold", "hold", timed=True)
RELEASE = Route("snapshot/release", "at")

START_SAGA = Route("saga/start", "state", "document", changes=True, timed=True)
SHOW_SAGA = Route("saga/show", "state", "query", timed=True)
LIST_SAGAS = Route("saga/list", "sagas", "query")

START_RUN = Route("workflow/start", "state", "document", changes=True, timed=True)
SHOW_RUN = Route("workflow/show", "state", "query", timed=True)
LIST_RUNS = Route("workflow/list", "workflows", "query")
HISTORY = Route("workflow/history", "events", "query")
POLL = Route("workflow/poll", "tasks")
RENEW_RUNS = Route("workflow/renew", "news")
RECORD = Route("workflow/record", "unlogged", changes=True)
SET_SCHEDULE = Route("schedule/set", "name", changes=True)
REMOVE_SCHEDULE = Route("schedule/remove", changes=True)


def steer(subject: Literal["saga", "workflow"], action: str) -> Route:
    return Route(f"{subject}/{action}", "state", "document", changes=True)
