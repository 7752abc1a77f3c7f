"""Checks that a call comes from a node that has this service's key."""

import hmac
import re
import time
from collections.abc import Callable

from ._wire import binary
from .errors import Denied
from .outbox import WEBHOOK_HEADERS

_LIFE = 300  # allows for clocks that differ; within it, a replay is a duplicate like any other


def verify(key: str | bytes, target: str, header: Callable[[str], str | None], body: bytes) -> None:
    """Raises `Denied` unless a node has lately signed the call with its --service-key-file.

    `target` is the path with its query, as sent. `header` is the like of `request.headers.get`.
    """
    secret, signature = binary("key", key).strip(), header("Decree-Signature") or ""
    match = re.match(r"t=([0-9]{1,18}),", signature)
    if secret and match and abs(time.time() - int(match[1])) <= _LIFE:
        lines = [str(int(match[1])), target, *(header(name) or "" for name in WEBHOOK_HEADERS), ""]
        signed = "\n".join(lines).encode(errors="replace") + body
        wanted = b"v1=" + hmac.new(secret, signed, "sha256").hexdigest().encode()
        # Other fields are passed over, so that a node may add those of another key or scheme.
        fields = signature.encode(errors="replace").split(b",")
        if any(hmac.compare_digest(field, wanted) for field in fields):
            return
    raise Denied("the call is not signed with this service's key, or is too old")
