"""Django's ORM, on psycopg 3 or PyMySQL.

All that a blocking unit's function does with a declared alias is part of the unit, as inside
`transaction.atomic`. A nested `atomic` makes a savepoint. A call that cannot be part of it is refused.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from . import _scope, sql
from ._orm import Mapped, adopt
from .errors import WrongState

_declared: dict[str, "Database"] = {}


class Database(sql.Database[BaseDatabaseWrapper]):
    """Takes an alias from the setting DATABASES. A unit's first use of it connects."""

    def __init__(self, resource: str, alias: str = DEFAULT_DB_ALIAS) -> None:
        super().__init__(resource)
        self._alias = alias
        _declared[alias] = self

    # A unit has one branch for an alias, whichever object it was reached by.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Database) and (self.resource, self._alias) == (other.resource, other._alias)

    def __hash__(self) -> int:
        return hash((self.resource, self._alias))

    async def _connect(self, timeout: float) -> sql.Connection[BaseDatabaseWrapper]:
        wrapper: Any = connections[self._alias]
        with _scope.suspended():  # Django sets a new connection up with statements
            if wrapper.in_atomic_block or not wrapper.get_autocommit():
                raise WrongState(f"Django's {self._alias!r} is inside a transaction already")
            wrapper.close_if_health_check_failed()
            wrapper.ensure_connection()
        # The thread of a `Threaded` ends with its unit.
        transient = threading.current_thread().name.startswith("decree-")
        hooks: list[sql.Hooks] = []

        async def give(reusable: bool) -> None:
            for each in hooks:
                each.remove()
            wrapper.autocommit, wrapper.in_atomic_block, wrapper.needs_rollback = True, False, False
            wrapper.savepoint_ids, wrapper.atomic_blocks, wrapper.decree_watch = [], [], None
            if transient or not reusable:
                wrapper.close()

        inner = await adopt(wrapper.connection, give)

        def refuse_callback(*_: object, **__: object) -> None:
            with inner.watch.statement():
                raise WrongState("on_commit cannot know the outcome here; use the outbox")

        async def flush() -> None:
            if wrapper.needs_rollback:
                inner.watch.roll_back()

        # Django closes an "obsolete" connection when a request starts and ends, which is inside
        # the middleware's unit. The statements that followed would commit on their own.
        hooks.append(
            sql.Hooks(wrapper, on_commit=refuse_callback, close_if_unusable_or_obsolete=lambda: None)
        )
        wrapper.autocommit, wrapper.in_atomic_block, wrapper.needs_rollback = False, True, False
        wrapper.decree_watch = inner.watch
        return Mapped(inner, wrapper, flush)


def _admit(wrapper: BaseDatabaseWrapper) -> None:
    """Lets a call through unless it would commit by itself, or with another's transaction."""
    if (scope := _scope.current.get()) is None or (database := _declared.get(wrapper.alias)) is None:
        return
    if watch := getattr(wrapper, "decree_watch", None):
        if watch.scope in (scope, None):
            return
    elif not scope.over and wrapper is connections[wrapper.alias] and scope.join(database):
        return
    error = WrongState(
        f"this use of Django's {wrapper.alias!r} would be outside the transaction whose function made it; "
        "use that function's thread or `connection.run`, or another alias for work that is to stay outside"
    )
    if not scope.over:
        scope.doom(error)
    raise error


def _guard(kind: type, name: str, wrapper_of: Callable[[Any], Any] = lambda wrapper: wrapper) -> None:
    original = getattr(kind, name)

    @functools.wraps(original)
    def guarded(self: object, *args: object, **kwargs: object) -> object:
        _admit(wrapper_of(self))
        # Joining may have replaced the method on this object.
        if replaced := vars(self).get(name):
            return replaced(*args, **kwargs)
        return original(self, *args, **kwargs)

    setattr(kind, name, guarded)


# On the classes, since each thread has connections of its own, and some are open already.
_guard(BaseDatabaseWrapper, "_cursor")
_guard(BaseDatabaseWrapper, "validate_no_broken_transaction")  # each statement, of an older cursor too
_guard(BaseDatabaseWrapper, "on_commit")
_guard(transaction.Atomic, "__enter__", lambda block: transaction.get_connection(block.using))
