"""Work that its caller waits for only so long."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from agentmw.flow import Call


class Workers:
    """Threads cannot be stopped. While all are stuck in overdue work, more is refused and not queued."""

    def __init__(self, count: int, seconds: float) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="agentmw-gate")
        self._count, self._seconds = count, seconds
        self._overdue: set[Future[Any]] = set()

    def start(self, work: Callable[[], Any]) -> Call:
        """Begin now. The call gives the result, or raises `TimeoutError` once the time is up."""
        deadline = time.monotonic() + self._seconds
        future: Future[Any] = Future()
        if len(self._overdue) < self._count:
            future = self._pool.submit(work)
        else:
            future.set_exception(TimeoutError())

        def wait() -> Any:
            try:
                return future.result(max(0.0, deadline - time.monotonic()))
            finally:
                self._abandon(future)

        async def await_() -> Any:
            try:
                if not future.done():
                    with suppress(Exception):  # which `result` raises below
                        await asyncio.wait_for(asyncio.wrap_future(future), deadline - time.monotonic())
                if future.cancelled() or not future.done():
                    raise TimeoutError
                return future.result()
            finally:
                self._abandon(future)

        return Call(wait, await_)

    def _abandon(self, future: "Future[Any]") -> None:
        if not future.done() and not future.cancel():
            self._overdue.add(future)
            future.add_done_callback(self._overdue.discard)
