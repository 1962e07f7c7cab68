"""SIGTERM, as a scheduler or a spot machine sends it, turned into an exception at a safe moment."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

EXIT_CODE = 128 + signal.SIGTERM


class Termination:
    """While this is open, SIGTERM only sets `asked`, except that it ends an `interruptible` block.

    Any handler that the application had set is called on closing, and the process then exits.
    """

    def __init__(self) -> None:
        self.asked = False
        self._may_interrupt: Callable[[], bool] | None = None

    def __enter__(self) -> Self:
        self._previous = signal.getsignal(signal.SIGTERM)
        is_main = threading.current_thread() is threading.main_thread()
        # None is a handler that C code set, which could not be put back.
        self._is_handling = is_main and self._previous not in (None, signal.SIG_IGN)
        if self._is_handling:
            signal.signal(signal.SIGTERM, self._on_signal)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._is_handling:
            signal.signal(signal.SIGTERM, self._previous)
        if self.asked and callable(self._previous):
            self._previous(signal.SIGTERM, None)
        if self.asked and not failure:
            raise SystemExit(EXIT_CODE)

    @contextmanager
    def interruptible(self, whenever: Callable[[], bool]) -> Iterator[None]:
        self._may_interrupt = whenever
        try:
            self._interrupt()
            yield
        finally:
            self._may_interrupt = None

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.asked = True
        self._interrupt()

    def _interrupt(self) -> None:
        if self.asked and self._may_interrupt and self._may_interrupt():
            self._may_interrupt = None  # A second signal must not break into the clean-up.
            raise SystemExit(EXIT_CODE)
