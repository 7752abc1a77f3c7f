"""MySQL and MariaDB through PyMySQL."""

import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT, SERVER_STATUS
from pymysql.cursors import Cursor

from . import sql
from ._idle import Idle
from ._loop import lift
from .errors import Invalid, WrongState
from .threaded import InThread, _connect_in_thread

_LOCK_WAIT_MARGIN = 0.25  # the deadline comes first, so that the failure is a time-out
# A statement that asks about the one before it, whose answer a SET would change.
_DIAGNOSTICS = re.compile(
    r"(row_count|found_rows)\s*\(|@@\S*(warning|error)_count|show\s.*(warnings|errors)"
    r"|get\s.*diagnostics"
)


class _Connection(sql.Connection[Any]):
    def __init__(self, raw: Any, give: Callable[[bool], Awaitable[object]]) -> None:
        self.dialect, self.watch, self.handle = "mysql", sql.Watch("mysql"), raw
        self._raw, self._give, self._autocommit = raw, give, raw.get_autocommit()
        self._socket = raw._sock
        self._original: tuple[int, int] | None = None
        self._current: tuple[int, int] | None = None
        self._overridden = False
        self._hooks = sql.Hooks(
            raw,
            query=self._query,
            cursor=self._cursor,
            _read_packet=self._read_packet,
            rollback=self.watch.roll_back,
            # After a reconnect, the statements that follow would commit on their own.
            **dict.fromkeys(("begin", "commit", "connect"), self.watch.refuse),
        )

    def _query(self, statement: str | bytes, unbuffered: bool = False) -> object:
        query = type(self._raw).query
        if self.watch.own:
            return query(self._raw, statement, unbuffered)
        text = statement if isinstance(statement, str) else statement.decode(errors="replace")
        with self.watch.statement():
            self._limit_lock_wait(text.lower())
            count = query(self._raw, statement, unbuffered)
        self.watch.succeeded(text)
        return count

    def _read_packet(self, *args: object) -> object:
        """An error may come among a query's rows, where closing the cursor would drop it."""
        try:
            return type(self._raw)._read_packet(self._raw, *args)
        except BaseException as error:
            if not self.watch.own:
                self.watch.note(error)
            raise

    def _cursor(self, *args: object, **kwargs: object) -> object:
        """A statement whose arguments do not fit fails before it reaches the connection."""
        cursor = type(self._raw).cursor(self._raw, *args, **kwargs)
        for name in ("execute", "executemany", "callproc"):
            setattr(cursor, name, self.watch.statement()(getattr(cursor, name)))
        return cursor

    def limit_lock_waits(self, original: tuple[int, int]) -> None:
        self._original = self._current = original

    def _limit_lock_wait(self, statement: str) -> None:
        """The server does not notice a closed connection in a lock wait, and would keep its locks."""
        self._overridden |= "lock_wait_timeout" in statement
        if self._original and not self._overridden and not _DIAGNOSTICS.search(statement):
            left = int(max(0, self.watch.deadline - time.monotonic() + _LOCK_WAIT_MARGIN)) + 1
            self._set_lock_wait((min(self._original[0], left), min(self._original[1], left)))

    def _set_lock_wait(self, wanted: tuple[int, int] | None) -> None:
        if wanted != self._current:
            self._run("SET SESSION innodb_lock_wait_timeout = %s, lock_wait_timeout = %s", wanted)
            self._current = wanted

    async def restore(self) -> None:
        self._set_lock_wait(self._original)

    def _run(self, statement: str, args: Sequence[object] | None) -> sql.Rows:
        with self.watch.bypassed(), Cursor(self._raw) as cursor:
            cursor.execute(statement, args)
            return list(cursor.fetchall()) if cursor.description else [(cursor.rowcount,)]

    async def execute(self, statement: str, args: Sequence[object] | None = None) -> sql.Rows:
        return self._run(statement, args)

    def interrupt(self) -> None:
        sql.shut_down(self._socket.fileno())

    async def release(self, reusable: bool) -> None:
        self._hooks.remove()
        try:
            if reusable:
                await self.restore()
                self._raw.autocommit(self._autocommit)
        except Exception:
            reusable = False
        with contextlib.suppress(Exception):
            await self._give(reusable)


async def _adopt(raw: Any, give: Callable[[bool], Awaitable[object]]) -> sql.Connection[Any]:
    connection = _Connection(raw, give)
    try:
        if raw.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS:  # autocommit would commit it
            raise WrongState("the connection is inside a transaction already")
        with connection.watch.bypassed():
            raw.autocommit(True)  # or reading the identity would begin one, and XA START fail
    except BaseException:
        await connection.release(False)
        raise
    return connection


def _close(raw: Any) -> None:
    with contextlib.suppress(pymysql.Error):
        raw.close()


def _stale(*_: object, **__: object) -> None:
    raise WrongState("the connection was used after the function that got it had returned")


def _options_of(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("mysql", "mariadb") or parts.query:
        raise Invalid("the URL is not mysql://USER:PASSWORD@HOST:PORT/DATABASE, without a query")
    return {
        "host": parts.hostname,
        "port": port or 3306,
        "user": unquote(parts.username or ""),
        "password": unquote(parts.password or "").encode(),
        "database": unquote(parts.path.removeprefix("/")),
    }


class Database(sql.Database["pymysql.Connection[Any]"]):
    """Takes a URL, options for `pymysql.connect`, or both.

    Unless `client_flag` is given, an UPDATE counts the rows that it matches, as in PostgreSQL.
    """

    def __init__(self, resource: str, url: str = "", **options: Any) -> None:
        super().__init__(resource)
        defaults = {"autocommit": True, "client_flag": CLIENT.FOUND_ROWS}
        self._options: dict[str, Any] = defaults | (_options_of(url) if url else {}) | options
        self._idle: Idle[Any] = Idle(lambda raw: raw._sock.fileno(), _close)

    def close(self) -> None:
        """Closes the idle connections."""
        self._idle.close()

    def _open(self, timeout: float) -> Any:
        # The connect time-out does not cover the handshake.
        options: dict[str, Any] = {"connect_timeout": timeout} | self._options | {"read_timeout": timeout}
        raw: Any = pymysql.connect(**options)
        raw._read_timeout = self._options.get("read_timeout")
        return raw

    async def _connect(self, timeout: float) -> "sql.Connection[pymysql.Connection[Any]]":
        raw = self._idle.take() or self._open(timeout)

        def keep(reusable: bool) -> None:
            sql.Hooks(raw, query=_stale)  # until the next unit replaces it
            self._idle.give(raw, reusable)

        return await _adopt(raw, lift(keep))


class AsyncConnection(InThread["pymysql.Connection[Any]"]):
    """A PyMySQL connection in a thread of its own."""

    async def execute(
        self, statement: str, args: Sequence[object] | Mapping[str, object] | None = None
    ) -> Cursor:
        """Returns a cursor that has all its rows, so that fetching them does not block."""

        def run(raw: "pymysql.Connection[Any]") -> Cursor:
            cursor: Cursor = raw.cursor()
            cursor.execute(statement, args)
            return cursor

        return await self.run(run)


class AsyncDatabase(sql.AsyncDatabase[AsyncConnection]):
    """`Database` for the asyncio form."""

    def __init__(self, resource: str, url: str = "", **options: Any) -> None:
        super().__init__(resource)
        self._database = Database(resource, url, **options)

    def close(self) -> None:
        """Closes the idle connections."""
        self._database.close()

    async def _connect(self, timeout: float) -> sql.Connection[AsyncConnection]:
        return await _connect_in_thread(self._database, timeout, AsyncConnection)
