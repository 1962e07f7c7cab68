"""Takes records from the agent's threads, and writes them in batches on another, through any outage."""

import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from itertools import islice

from agentmw.errors import hide_passwords
from agentmw.runs import metrics, shutdown
from agentmw.runs.database import UnavailableError
from agentmw.runs.patience import waiting_at_most
from agentmw.runs.saving import Record, Recording, Saver, first_group

logger = logging.getLogger("agentmw.recorder")

DELAY_SECONDS = 1.0
"""How long the steps of a run in progress wait for others to share their transaction."""
ATTEMPT_SECONDS = 5.0
"""How long one attempt waits for a store that is locked or silent."""
FLUSH_SECONDS = shutdown.EXIT_SECONDS
"""How long a flush or a close waits for a store that is failing."""
MAX_PENDING = 100_000
_MAX_GROUP = 1000
_QUIET_SECONDS = 60


class Writer:
    """Records are numbered as they come, and settled in that order: stored, or else dropped and counted."""

    def __init__(self, saver: Saver) -> None:
        self._saver = saver
        self._reset()
        _WRITERS.add(self)
        shutdown.watch(self)
        shutdown.put_off_sigterm()
        try:
            with waiting_at_most(ATTEMPT_SECONDS):
                saver.open()
        except Exception as error:
            self._log("open", "The recorder cannot open its store, and will keep trying.", error)

    def _reset(self) -> None:
        self.lock = threading.RLock()
        """Also the recorder's. Two could deadlock: the garbage collector ends streams in any thread."""
        self._changed = threading.Condition(self.lock)
        self._pending: deque[Record] = deque()
        self._settled = 0
        self._settled_at = 0.0
        self._hurried = 0
        """The number of the last record of the latest run to end."""
        self._overdue = 0
        """The number of the last record that a flush gave up on."""
        self._dropped = self._reported = 0
        self._waiters: deque[tuple[int, Callable[[], object]]] = deque()
        self._working = self._urgent = False
        self._group_size = _MAX_GROUP
        self._busy_since: float | None = None
        self._failing_since: float | None = None
        self._failures = 0
        self._cause: object = "The store has not answered."
        self._logged_at: dict[str, float] = {}

    @property
    def lost(self) -> int:
        return self._dropped + max(0, self._overdue - self._settled)

    @property
    def is_behind(self) -> bool:
        """Whether a run that has ended is still waiting for the store."""
        return self._hurried > self._settled

    def put(self, record: Record) -> None:
        with self.lock:
            if not self._pending:  # It may have been closed, or forked.
                shutdown.watch(self)
            if len(self._pending) < MAX_PENDING:
                self._pending.append(record)
            else:
                self.lose(record[0], f"{MAX_PENDING} records are already waiting for the store.")
            if not self._working:
                self._start()

    def hurry(self, seconds: float, done: Callable[[], object]) -> bool:
        """Write now. Return whether that is worth waiting for: not if the store is failing, or stuck.

        Args:
            seconds: A write that has taken this long is stuck.
            done: Ends that wait. It must take no lock, since SIGTERM may have stopped the holder.
        """
        with self.lock:
            self._hurried = self._settled + len(self._pending)
            if not self._pending or self._failing_since:  # A failing store is tried at its own pace.
                return False
            self._wake()
            if self._busy_since and time.monotonic() - self._busy_since > seconds:
                return False
            self._waiters.append((self._hurried, done))
            return True

    def flush(self) -> None:
        """Wait for what is pending. In a long outage, only until one more attempt has failed."""
        with self.lock:
            failures = self._failures

            def is_hopeless() -> bool:
                long_outage = self._failing_since and time.monotonic() - self._failing_since > FLUSH_SECONDS
                return bool(long_outage) and self._failures > failures

            last = self._wait(FLUSH_SECONDS, shutdown.STALL_SECONDS, is_hopeless)
            self._overdue = max(self._overdue, last)

    def close(self) -> None:
        """Settle what is pending, and close the store. The writer can be used again."""
        self.drain(FLUSH_SECONDS, shutdown.STALL_SECONDS)
        self._saver.close()
        with self.lock:
            if not self._pending:
                shutdown.forget(self)

    def drain(self, seconds: float, stall: float) -> None:
        """Wait for what is pending, and drop what is not written in time."""
        with self.lock:
            self._settle(self._wait(seconds, stall), cause=self._cause)
            if self._dropped > self._reported:
                self._reported = self._dropped
                logger.error("The recorder lost %d records in all.", self._dropped)

    def lose(self, owner: Recording | str | None, cause: object) -> None:
        """Count a record that will never be stored, and mark its run."""
        with self.lock:
            self._dropped += 1
            metrics.count_lost_record()
            if isinstance(owner, Recording):
                owner.lost += 1
            self._log("lost", f"The recorder lost a record ({self._dropped} so far).", cause)

    def _wait(self, seconds: float, stall: float, give_up: Callable[[], bool] = lambda: False) -> int:
        """Wait `seconds` for the pending records, and return the number of the last.

        A store that is slow but not failing gets longer: until it has taken nothing for `stall` seconds.
        """
        last, began = self._settled + len(self._pending), time.monotonic()
        self._wake()
        while self._settled < last and not give_up():
            deadline = began + seconds
            if not self._failing_since:
                deadline = max(deadline, max(began, self._settled_at) + stall)
            if (left := deadline - time.monotonic()) <= 0:
                break
            self._changed.wait(left)
        return last

    def _start(self) -> None:
        # A daemon, since no limit covers every way in which a write can hang. `shutdown` waits for it.
        self._working = True
        try:
            threading.Thread(target=self._work, name="agentmw-recorder", daemon=True).start()
        except RuntimeError:  # The interpreter is exiting, or has too many threads.
            self._write_all()
            self._working = False

    def _wake(self) -> None:
        self._urgent = True
        self._changed.notify_all()

    def _work(self) -> None:
        while self._sleep():
            self._write_all()

    def _sleep(self) -> bool:
        """Wait for cause to write. Return False if there is none, and the thread is to end."""
        with self.lock:
            pause = DELAY_SECONDS
            if self._failing_since:  # The longer the outage, the longer the pause.
                pause = min(pause, 0.05 + (time.monotonic() - self._failing_since) / 2)
            self._changed.wait_for(lambda: self._urgent, pause)
            self._urgent, self._working = False, bool(self._pending)
            return self._working

    def _write_all(self) -> None:
        with self.lock:
            last = self._settled + len(self._pending)
        try:
            with waiting_at_most(ATTEMPT_SECONDS):
                while self._settled < last:
                    self._write_group()
        except UnavailableError as error:
            self._note_failure(error)
        finally:
            self._busy_since = None

    def _write_group(self) -> None:
        with self.lock:
            records = list(islice(self._pending, self._group_size))
            start, self._busy_since = self._settled, time.monotonic()
        if not records:  # A close has given up on them.
            return
        group = first_group(records)
        try:
            self._saver.save(group)
        except UnavailableError:
            raise
        except Exception as error:
            # Waiting will not mend this. Halving finds the record at fault, and spares the others.
            self._group_size = max(1, len(group) // 2)
            if len(group) == 1:
                self._settle(start + 1, cause=error)
        else:
            self._group_size = min(_MAX_GROUP, 2 * self._group_size)
            if self._failing_since:
                logger.warning(
                    "The recorder's store is back after %.0f s.", time.monotonic() - self._failing_since
                )
            self._failing_since = None
            self._settle(start + len(group))

    def _settle(self, last: int, cause: object = None) -> None:
        """Take the records up to this number off the queue. With a `cause`, they were not stored."""
        with self.lock:
            while self._settled < last:
                owner, _ = self._pending.popleft()
                self._settled += 1
                if cause is not None:
                    self.lose(owner, cause)
            self._settled_at = time.monotonic()
            if not self._pending:
                self._failing_since = None
            while self._waiters and self._waiters[0][0] <= last:
                self._waiters.popleft()[1]()
            self._changed.notify_all()

    def _note_failure(self, error: UnavailableError) -> None:
        with self.lock:
            self._failing_since = self._failing_since or time.monotonic()
            self._failures += 1
            self._cause = error
            waiting = (
                f"The recorder keeps trying its store, and holds {len(self._pending)} records in memory."
            )
            self._log("outage", waiting, error)
            while self._waiters:
                self._waiters.popleft()[1]()
            self._changed.notify_all()

    def _log(self, topic: str, message: str, cause: object) -> None:
        now = time.monotonic()
        if now - self._logged_at.get(topic, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._logged_at[topic] = now
            logger.error("%s %s", message, hide_passwords(str(cause)))


_WRITERS: weakref.WeakSet[Writer] = weakref.WeakSet()


def _after_fork() -> None:
    """The threads that wrote and held locks are gone, and what was pending is the parent's to write."""
    for writer in _WRITERS:
        writer._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
