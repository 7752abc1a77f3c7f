"""Django's ORM, on psycopg 3 or PyMySQL.

Once a unit has connected, all that this thread does with the alias is part of it, as inside
`transaction.atomic`. A nested `atomic` makes a savepoint.
"""

import threading
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from . import sql
from ._orm import Mapped, adopt
from .errors import WrongState


class Database(sql.Database[BaseDatabaseWrapper]):
    """Takes an alias from the setting DATABASES."""

    def __init__(self, resource: str, alias: str = DEFAULT_DB_ALIAS) -> None:
        super().__init__(resource)
        self._alias = alias

    async def _connect(self, timeout: float) -> sql.Connection[BaseDatabaseWrapper]:
        wrapper: Any = connections[self._alias]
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
            wrapper.savepoint_ids, wrapper.atomic_blocks = [], []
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
        return Mapped(inner, wrapper, flush)
