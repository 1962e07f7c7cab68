"""Keep a policy loaded in a running process, and change it when its pointer moves."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from langchain_core.messages import BaseMessage

from agentmw.errors import AgentmwError, hide_passwords
from agentmw.releases.registry import Pointer, Release

KEPT = 2
"""The new release, and the one that earlier runs are finishing with."""
SLOW_FAILURE_SECONDS = 0.25
REST = 10
"""After a slow failure to load, the next try waits this many times as long as that one took."""

T = TypeVar("T")


class _FailedLoad(NamedTuple):
    cause: str
    retry_at: float


class Follower(Generic[T]):
    """`load` reads a local folder. `policy` is such a folder, or a pointer, which may come later."""

    def __init__(self, policy: str | os.PathLike[str], load: Callable[[str], T]) -> None:
        self.address, self._load = os.fspath(policy), load
        self.name = hide_passwords(self.address)
        self._loaded: dict[str, T] = {}
        """The latest to be used is last. It is replaced and never changed, so readers need no lock."""
        self._failed: dict[str, _FailedLoad] = {}
        self._changing, self._loading = threading.Lock(), threading.Lock()

    def _pointer(self) -> Pointer | None:
        """None for a plain folder. One that has been loaded need not stay on the disk."""
        find = Pointer.at if self.address in self._loaded else Pointer.expected_at
        return find(self.address)

    def release(self, messages: Sequence[BaseMessage] = ()) -> Release | None:
        """For the run that ends in `messages`. It may be the pointer's `nothing`. None for a plain folder."""
        pointer = self._pointer()
        return (pointer.current(messages) or pointer.nothing) if pointer else None

    def load(self, release: Release | None) -> T:
        if release and release.is_nothing:
            raise AgentmwError(f"There is no policy or release in use at {self.name}. Promote one.")
        if release and (pointer := self._pointer()):
            return self._get(release.name, lambda: os.fspath(pointer.path(release)))
        return self.load_folder(self.address)

    def load_folder(self, folder: str) -> T:
        return self._get(folder, lambda: folder)

    def _get(self, key: str, fetch: Callable[[], str]) -> T:
        if key in (loaded := self._loaded):  # Such a run does not wait for another's download.
            self._use(key, loaded[key])
            return loaded[key]
        with self._loading:
            loaded = self._loaded
            policy = loaded[key] if key in loaded else self._attempt(key, fetch)
            self._use(key, policy)
            return policy

    def _use(self, key: str, policy: T) -> None:
        with self._changing:
            others = [(name, each) for name, each in self._loaded.items() if name != key]
            self._loaded = dict([*others, (key, policy)][-KEPT:])

    def _attempt(self, key: str, fetch: Callable[[], str]) -> T:
        started = time.monotonic()
        if (failed := self._failed.get(key)) and started < failed.retry_at:
            raise AgentmwError(failed.cause)
        try:
            return self._load(fetch())
        except Exception as error:
            if (seconds := time.monotonic() - started) > SLOW_FAILURE_SECONDS:
                self._failed[key] = _FailedLoad(cause_of(error), time.monotonic() + REST * seconds)
            raise


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, AgentmwError) else hide_passwords(repr(error))[:200]
