"""Waits for the end of a saga or a workflow's run."""

import time

from ._link import Link
from ._routes import Route
from ._transport import ROUND_PAUSE
from ._wire import Json
from .errors import Aborted, Error, Unavailable, Unknown
from .results import Result

_ONE_CALL = 20.0


async def completed(link: Link, show: Route, what: str, seen: Json, deadline: float) -> Json:
    """Raises `Aborted` if it was compensated, and `Unknown` if the deadline comes first."""
    name, replayed = seen["name"], bool(seen.get("replayed"))

    def unknown(why: str) -> Unknown:
        return Unknown(Result("unknown", name, reason=f"the {what} {why}", replayed=replayed))

    while seen["state"] not in ("completed", "compensated"):
        if time.monotonic() >= deadline:
            raise unknown(f"is {seen['state']} at {seen.get('step') or 'its start'}")
        try:
            limit = min(deadline, time.monotonic() + _ONE_CALL)
            later = await link.call(show, {"name": name, "wait": True}, limit)
        except Unavailable:
            later = seen
        except Error as error:
            raise unknown(f"was started, but {error}") from error
        if later["id"] != seen["id"]:
            raise unknown("is past its retention, and its name is another's")
        seen = later | {"replayed": replayed}
        if seen["state"] not in ("completed", "compensated"):
            await link.pause(ROUND_PAUSE, deadline)
    if seen["state"] == "compensated":
        place = f"; at {seen['failed_step']}, " if seen.get("failed_step") else ": "
        reason = f"the {what} was compensated{place}{seen.get('reason', '')}"
        raise Aborted(Result("aborted", name, "refused", reason, replayed=replayed))
    return seen
