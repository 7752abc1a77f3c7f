import hmac
import time

import pytest

import decree
from decree.signature import verify


def signed(age=0):
    now = int(time.time()) - age
    mac = hmac.new(b"key", f"{now}\n/a?b=c\ne%201\n\n\n\nbody".encode(), "sha256").hexdigest()
    return {"Decree-Signature": f"t={now},v1=other,v1={mac}", "Ce-Id": "e%201"}


def test_a_signature_covers_the_target_the_event_and_the_body():
    verify("key\n", "/a?b=c", signed().get, b"body")
    for key, target, headers, body in [
        ("", "/a?b=c", signed(), b"body"),
        ("key", "/a?b=d", signed(), b"body"),
        ("key", "/a?b=c", signed() | {"Ce-Id": "2"}, b"body"),
        ("key", "/a?b=c", signed(), b"other"),
        ("key", "/a?b=c", signed(age=400), b"body"),
        ("key", "/a?b=c", {}, b"body"),
    ]:
        with pytest.raises(decree.Denied):
            verify(key, target, headers.get, body)


def test_an_events_headers_are_unescaped():
    headers = {"Ce-Id": "e%201", "Ce-Aggregatetype": "a", "Ce-Subject": "s+", "Ce-Type": "t"}
    event = decree.Event.read(headers.get, b"{}")
    assert event == decree.Event(id="e 1", aggregatetype="a", aggregateid="s+", type="t", payload="{}")
