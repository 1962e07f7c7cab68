"""The event loop on which graphs' async code runs.

All share one, as in a server. An async client such as ChatOpenAI's keeps its connections for the whole
process, and each works only on the loop that opened it.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from agentmw.graph.timeouts import in_thread

logger = logging.getLogger(__name__)

T = TypeVar("T")

THREAD = "agentmw-rollouts"
PATIENCE = 30.0
"""The seconds after which a loop that runs no callback is taken to be blocked."""


class EventLoop:
    """A job's use of the shared loop. Once a graph has blocked it, each run has a loop of its own."""

    def __init__(self) -> None:
        self._shared: asyncio.AbstractEventLoop | None = None
        self.is_shared = True

    def run(self, work: Coroutine[Any, Any, T], *, shared: bool) -> T:
        if not shared:
            return asyncio.run(work)
        with _starting:
            self._shared = _shared_loop()
        return asyncio.run_coroutine_threadsafe(work, self._shared).result()

    def leave_if_blocked(self) -> bool:
        """Whether the shared loop is blocked, or has been."""
        if self._shared and self.is_shared and not _responds(self._shared):
            self.is_shared = False
            _shared_loop.cache_clear()  # It may never come back.
            logger.warning(
                "Async code made a blocking call, such as `invoke` in place of `ainvoke`, so each rollout "
                "now has its own event loop. An async client that rollouts share may fail there."
            )
        return not self.is_shared


class _Unbounded(ThreadPoolExecutor):
    """Every sync node of a batch may be waiting for the model at once."""

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        return in_thread(partial(work, *args, **kwargs))


_starting = threading.Lock()


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Unbounded())

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # The task that raised it has it as its result.
                loop.run_forever()

    threading.Thread(target=serve, name=THREAD, daemon=True).start()
    return loop


def _responds(loop: asyncio.AbstractEventLoop) -> bool:
    if threading.current_thread().name == THREAD:
        return False
    responded = threading.Event()
    loop.call_soon_threadsafe(responded.set)
    return responded.wait(PATIENCE)
