"""A thread that runs only while its caller waits, so that a plain function can be suspended."""

import threading
from collections.abc import Callable

_TICK = 0.4
_BLOCKED_TICKS = 25  # counted in ticks, so that a pause of the whole process is none
BLOCKED_AFTER = _TICK * _BLOCKED_TICKS


class Unwind(BaseException):
    """Ends a coroutine when its execution does."""


class Coroutine:
    def __init__(self, body: Callable[[], None]) -> None:
        self._body, self._killed = body, False
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = threading.Thread(target=self._main, name="workflow", daemon=True)
        self._finished = False

    def _main(self) -> None:
        try:
            self._body()
        finally:
            self._finished = True
            self._paused.release()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def resume(self, progress: Callable[[], int]) -> bool:
        """Reports false if the code has stopped making progress without giving control back."""
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._resumed.release()
        seen, ticks = progress(), 0
        while not self._paused.acquire(timeout=_TICK):
            seen, ticks = progress(), ticks + 1 if progress() == seen else 0
            if ticks == _BLOCKED_TICKS:
                self._killed = True
                return False
        return True

    def pause(self) -> None:
        if not self._killed:
            self._paused.release()
            self._resumed.acquire()
        if self._killed:
            raise Unwind

    def kill(self) -> None:
        """Lets its finally clauses run."""
        if self._thread.ident is not None and not self._finished and not self._killed:
            self._killed = True
            self.resume(lambda: 0)
