"""Tells an ORM with global connections whose function is calling it."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .sql import Source


@dataclass(eq=False)
class Scope:
    """One call of a unit's function or a barrier's handler. Tasks that it starts inherit it."""

    doom: Callable[[Exception], None]
    """Keeps the transaction from committing."""
    join: "Callable[[Source[Any]], bool]" = lambda _: False
    """Connects to a database for the calling thread, and reports whether it may."""
    over: bool = False

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            self.over = True
            current.reset(token)


current = contextvars.ContextVar[Scope | None]("decree_scope", default=None)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)
