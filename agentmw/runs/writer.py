"""Takes records from the agent's threads, and writes them in batches on another."""

import logging
import os
import threading
import time
import weakref
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agentmw.runs.record import Run, Step
from agentmw.runs.redaction import Rule
from agentmw.runs.rows import Batch, Encoder
from agentmw.runs.snapshots import Snapshots
from agentmw.runs.store import Store

logger = logging.getLogger("agentmw.recorder")

DELAY_SECONDS = 1.0
MAX_PENDING = 20_000
_QUIET_SECONDS = 60


@dataclass(slots=True)
class Conversation:
    """What is remembered of the last prompt, so that a turn's cost does not grow with the history."""

    snapshots: Snapshots = field(default_factory=Snapshots)
    encoder: Encoder | None = None


@dataclass(slots=True, eq=False)
class Recording:
    """A run in progress. Its steps are not kept."""

    run: Run
    conversation: Conversation
    resumes: bool = False
    earlier: Run | None = None
    """The stored run that this one continues, once the writer has found it."""
    last_step: str | None = None
    lost: int = 0


class Reward(NamedTuple):
    name: str
    value: float


Record = tuple[Recording, Step | Reward | None] | tuple[str, Reward]
"""None stands for a change in the run's status."""


class Writer:
    def __init__(self, store: Store | str | os.PathLike[str], rules: list[Rule]) -> None:
        self.lost = 0
        self._target = store
        self._store = store if isinstance(store, Store) else None
        self._rules = rules
        self._warned_at: float | None = None
        self._reset()
        _WRITERS.add(self)
        try:
            self._open()
        except Exception as error:
            logger.error("The recorder cannot open its store, and will keep trying. %s", error)

    def _reset(self) -> None:
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._pending: list[Record] = []
        self._timer: threading.Timer | None = None

    def put(self, record: Record) -> None:
        with self._lock:
            full = len(self._pending) >= MAX_PENDING
            if not full:
                self._pending.append(record)
            if not self._timer:
                # Not a daemon, so what is pending is written before the interpreter exits.
                self._timer = threading.Timer(DELAY_SECONDS, self.flush)
                self._timer.name, self._timer.daemon = "agentmw-recorder", False
                self._timer.start()
        if full:
            self.lose([record], "The store is not keeping up.")

    def flush(self) -> None:
        with self._writing:
            with self._lock:
                records, self._pending = self._pending, []
                if self._timer:
                    self._timer.cancel()
                self._timer = None
            group: list[Record] = []
            for record in records:
                # These two look a run up in the store, so what came before them is written first.
                if isinstance(owner := record[0], str) or (owner.resumes and record[1] is None):
                    self._write(group)
                    self._write([record])
                    group = []
                else:
                    group.append(record)
            self._write(group)

    def close(self) -> None:
        self.flush()
        if self._store is not None and self._store is not self._target:
            self._store.close()
        if self.lost:
            logger.error("The recorder lost %d records in all.", self.lost)

    def lose(self, records: list[Record], cause: object) -> None:
        for owner, _ in records:
            if isinstance(owner, Recording):
                owner.lost += 1
        self.count_lost(len(records), cause)

    def count_lost(self, count: int, cause: object) -> None:
        with self._lock:
            self.lost += count
        if self._warned_at is None or time.monotonic() - self._warned_at > _QUIET_SECONDS:
            self._warned_at = time.monotonic()
            logger.error("The recorder lost %d records (%d so far). %s", count, self.lost, cause)

    def _open(self) -> Store:
        if self._store is None:
            assert not isinstance(self._target, Store)
            self._store = Store(self._target)
        return self._store

    def _write(self, records: list[Record]) -> None:
        if not records:
            return
        try:
            store, batch, accepted = self._open(), Batch(), []
            for record in records:
                try:
                    self._add(store, batch, record)
                    accepted.append(record)
                except Exception as error:
                    self.lose([record], error)
            records = accepted
            for recording in dict.fromkeys(owner for owner, _ in records if isinstance(owner, Recording)):
                header = _header(recording)
                batch.runs[header.id] = self._encoder(store, recording).header(header)
            if batch.runs:
                store.write(batch)
        except Exception as error:
            self.lose(records, error)

    def _add(self, store: Store, batch: Batch, record: Record) -> None:
        owner, item = record
        if isinstance(owner, str):
            assert isinstance(item, Reward)
            store.reward(owner, item.value, item.name)
            return
        if owner.resumes:
            earlier = store.latest(str(owner.run.thread))
            owner.resumes = False
            if earlier and earlier.meta.get("status") in ("interrupted", "failed", "running"):
                owner.earlier, owner.last_step = earlier, earlier.meta.get("last_step")
        run_id = (owner.earlier or owner.run).id
        if run_id != owner.run.id:
            batch.aliases[owner.run.id] = run_id
        if isinstance(item, Reward):
            batch.add_reward(run_id, item.name, item.value)
        elif item:
            if item.parent is None and owner.earlier and item.id != owner.earlier.meta.get("last_step"):
                item.parent = owner.earlier.meta.get("last_step")
            batch.steps.append(self._encoder(store, owner).step(run_id, item))
            if item.committed:
                owner.last_step = item.id

    def _encoder(self, store: Store, recording: Recording) -> Encoder:
        conversation = recording.conversation
        conversation.encoder = conversation.encoder or Encoder(store.redactor(self._rules))
        return conversation.encoder


def _header(recording: Recording) -> Run:
    run = recording.earlier or recording.run
    meta = {**run.meta, "error": None, **recording.run.meta, "last_step": recording.last_step}
    meta["lost"] = run.meta.get("lost", 0) + recording.lost or None
    return replace(run, meta={key: value for key, value in meta.items() if value is not None})


_WRITERS: weakref.WeakSet[Writer] = weakref.WeakSet()


def _after_fork() -> None:
    """A forked worker has no timer thread, and what was pending is its parent's to write."""
    for writer in _WRITERS:
        writer._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
