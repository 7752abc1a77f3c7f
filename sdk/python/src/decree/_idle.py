"""The connections that a database without a pool of the application's keeps for reuse."""

import os
import selectors
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

C = TypeVar("C")

_MOST = 16
_MAX_IDLE = 60.0


def _has_spoken(descriptor: int) -> bool:
    """An idle connection's server speaks only to say goodbye."""
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        return bool(selector.select(0))


class Idle(Generic[C]):
    def __init__(self, descriptor: Callable[[C], int], close: Callable[[C], object]) -> None:
        self._descriptor, self._close = descriptor, close
        self._lock = threading.Lock()
        self._kept: dict[int, list[tuple[C, float]]] = {}  # by process: a fork must not share them

    def take(self) -> C | None:
        with self._lock:
            kept = self._kept.get(os.getpid(), [])
            while kept:
                connection, since = kept.pop()
                try:
                    fresh = time.monotonic() - since < _MAX_IDLE
                    if fresh and not _has_spoken(self._descriptor(connection)):
                        return connection
                except Exception:  # the application has closed it
                    continue
                self._close(connection)
        return None

    def give(self, connection: C, reusable: bool) -> None:
        with self._lock:
            kept = self._kept.setdefault(os.getpid(), [])
            if reusable and len(kept) < _MOST:
                kept.append((connection, time.monotonic()))
                return
        self._close(connection)

    def close(self) -> None:
        while (connection := self.take()) is not None:
            self._close(connection)
