"""How one body of coroutines serves both forms.

All traffic to the cluster runs on one loop in a thread of its own, so that leases are renewed
whatever the application does. The protocol's coroutines run where they are called. In the blocking
form each of their waits blocks, so they never suspend, and `drive` runs them without a loop.
"""

import asyncio
import os
import random
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

T = TypeVar("T")
A = TypeVar("A")
P = ParamSpec("P")

_starting = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process: a fork does not inherit the thread


def background() -> asyncio.AbstractEventLoop:
    if (pid := os.getpid()) not in _loops:
        with _starting:
            if pid not in _loops:
                loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="decree", daemon=True).start()
                _loops[pid] = loop
    return _loops[pid]


def spawn(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Runs a coroutine on the background loop. Cancelling the future stops it."""
    return asyncio.run_coroutine_threadsafe(work, background())


def after(delay: float, action: Callable[[], object]) -> Future[None]:
    """Calls a quick function later, unless the future is cancelled."""

    async def wait() -> None:
        await asyncio.sleep(delay)
        action()

    return spawn(wait())


def drive(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    work.close()
    raise RuntimeError("it has awaited something that needs an event loop, and none runs here")


def iterate(items: AsyncGenerator[T, None]) -> Iterator[T]:
    async def close() -> None:
        await items.aclose()

    async def step() -> list[T]:
        async for item in items:
            return [item]
        return []

    try:
        while found := drive(step()):
            yield found[0]
    finally:
        drive(close())


def lift(fn: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Makes a user's blocking function fit the protocol's coroutines."""

    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        value = fn(*args, **kwargs)
        if asyncio.iscoroutine(value):  # its work would silently be left out
            value.close()
            raise TypeError("the blocking form was given an async function; use the asyncio form")
        return value

    return call


class Facade(Generic[A]):
    """The blocking form of a class of coroutines."""

    def __init__(self, inner: A) -> None:
        self._inner = inner


def blocking(
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Facade[Any], P], T]:
    """Makes a facade's method from that of its inner object."""

    def call(self: Facade[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return drive(method(self._inner, *args, **kwargs))

    call.__name__, call.__doc__ = method.__name__, method.__doc__
    return call


def backoff(first: float, most: float, retry: int, jitter: float = 1) -> float:
    return min(most, first * 2.0 ** min(retry, 62)) * (1 - jitter * random.random())
