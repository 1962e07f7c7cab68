"""A pointer names the policy in use, and keeps every policy that it has named.

    pointer.json   the index: the releases, oldest first
    versions/      a copy of each, and of their local bases

Its `Location` is a folder, a PostgreSQL database or an fsspec URL. A copy is complete before the index names
it, and the index is replaced in one step. So a kill at any moment leaves the old release or the new one.
"""

import json
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from agentmw.errors import AgentmwError
from agentmw.files import is_address
from agentmw.graph.timeouts import in_thread
from agentmw.releases.cache import cache_folder, fetched
from agentmw.releases.copies import NAME, Copy, checked
from agentmw.releases.folder import FolderLocation
from agentmw.releases.location import INDEX, VERSIONS, Location, is_remote, remote_location, short_name
from agentmw.runs import metrics

logger = logging.getLogger(__name__)

FORMAT = 2
"""Since 2, a release may have `bases` and a `source`."""
FIRST_READ_SECONDS = 10.0
READ_SECONDS = 0.5
"""How long a run waits for a remote index, before it goes on with the last one that was read."""

T = TypeVar("T")


@dataclass(frozen=True)
class Release:
    name: str
    """Of its copy: a digest, and for an exploration policy `.py`."""
    version: str
    """As runs record it. An adapter that is calibrated again keeps its version, but not its digest."""
    promoted_at: float = field(default_factory=time.time)
    rolled_back_at: float | None = None
    evidence: dict[str, Any] | None = None
    """What the comparison found. None for the baseline that a first promotion keeps to roll back to."""
    bases: list[str] = field(default_factory=list)
    """The copies that an adapter is loaded over, the nearest first."""
    source: str | None = None
    """The digest of what was promoted. Format 1 has it only in the name."""

    @property
    def digest(self) -> str:
        return self.source or self.name.removesuffix(".py")

    @property
    def is_nothing(self) -> bool:
        return not self.version

    @property
    def copies(self) -> list[str]:
        return [self.name, *self.bases]


class Pointer:
    def __init__(self, location: Location, address: str) -> None:
        self.location, self.name = location, location.name
        self.address = address
        """What opens it again. It may hold a password."""
        self.nothing = Release(f"none of {short_name(address)}", "", 0.0)
        """Stamps a run that began with no release in use."""

    @staticmethod
    def at(name: str | os.PathLike[str]) -> "Pointer | None":
        """A folder is a pointer from its first promotion. A URL always is, and is not asked yet."""
        if is_remote(name):
            return _remote(os.fspath(name), os.getpid())
        return _in_folder(name) if os.path.isfile(os.path.join(name, INDEX)) else None  # noqa: PTH113, PTH118

    @staticmethod
    def expected_at(name: str | os.PathLike[str]) -> "Pointer | None":
        """As `at`, or one with no releases where a folder is missing or empty."""
        if (pointer := Pointer.at(name)) or is_address(name):
            return pointer
        return pointer if (pointer := _in_folder(name)).is_ours() else None

    @staticmethod
    def claim(name: str | os.PathLike[str]) -> "Pointer":
        """A pointer, or a place for one."""
        if (pointer := Pointer.expected_at(name)) and pointer.is_ours():
            return pointer
        if pointer or not is_address(name):
            raise AgentmwError(f"{name} exists and is not a pointer. Name a pointer or a new folder.")
        raise AgentmwError(
            f"{name} cannot be a pointer. Name a folder, postgresql://host/database#name, or an fsspec URL "
            "such as s3://bucket/name."
        )

    def is_ours(self) -> bool:
        """A first promotion that was killed may have left its files, and no index."""
        entries, ours = self.location.entries(), (".lock", ".draft", f".{INDEX}", VERSIONS)
        return INDEX in entries or all(entry.startswith(ours) for entry in entries)

    def releases(self) -> list[Release]:
        """As they are now. Running agents ask `current`, which outlasts an outage."""
        return self._read()[1]

    def current(self, messages: Sequence[BaseMessage] = ()) -> Release | None:
        """The release in use, or the one that the run which ends in `messages` began with."""
        used = _stamps(messages)
        if self.nothing.name in used:
            return None
        releases = self._releases_among(used)
        latest = in_use(releases)
        version, copy = (latest.version, latest.name) if latest else (None, None)
        metrics.note_release(self.name, short_name(self.address), version, copy)
        return next((release for release in releases if release.name in used), latest)

    def has_promoted(self) -> bool:
        return bool(self._releases_among(set()))

    def never_promoted(self) -> AgentmwError:
        return AgentmwError(f"Nothing has been promoted to {self.name}. Check its name, or promote a policy.")

    def path(self, release: Release) -> Path:
        """On this machine, with its bases beside it."""
        return Path(self.address, VERSIONS, release.name)

    def edit(self, change: Callable[[list[Release]], T]) -> T:
        """Save what `change` makes of the releases. It is called again if another editor was faster."""
        while True:
            index, releases = self._read()
            before = list(releases)
            result = change(releases)
            saved = json.dumps({"format": FORMAT, "releases": list(map(asdict, releases))}, indent=2)
            if releases == before or self.location.swap_index(index, saved):
                return result

    def keep(self, copies: Sequence[Copy], releases: Sequence[Release], changed: str) -> None:
        """Copy a policy and its bases in. `changed` is raised if the files are not what they were."""
        named = {name for release in releases for name in release.copies}
        for copy in copies:
            if not (copy.name in named and self.location.has(copy.name)):
                self.location.put(copy.name, checked(copy.name, copy.parts(), changed))

    def _releases_among(self, used: set[str]) -> list[Release]:
        return self.releases()

    def _read(self) -> tuple[bytes | None, list[Release]]:
        where = f"the {INDEX} of {self.name}"
        try:
            if (index := self.location.read_index()) is None:
                return None, []
            saved = json.loads(index)
            if saved["format"] > FORMAT:
                raise AgentmwError(
                    f"{self.name} has format {saved['format']}, from a newer agentmw. Upgrade."
                )
            releases = [Release(**release) for release in saved["releases"]]
            if not all(NAME.fullmatch(name) for release in releases for name in release.copies):
                raise ValueError("a release's name is not a digest")
            return index, releases
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise AgentmwError(
                f"Cannot read {where} ({error!r}). Restore it, or start a new pointer."
            ) from None


class RemotePointer(Pointer):
    """Its index is read as each run begins. While that fails or is slow, runs keep the last one read."""

    def __init__(self, url: str) -> None:
        self._remote = remote_location(url)
        super().__init__(self._remote, url)
        self._lock = threading.Lock()
        self._known: list[Release] | None = None
        self._failure: AgentmwError | None = None
        self._reading: Future[None] | None = None
        self._deadline = 0.0

    def path(self, release: Release) -> Path:
        path, *_ = [fetched(self._remote, copy) for copy in release.copies]
        return path

    def _releases_among(self, used: set[str]) -> list[Release]:
        if not any(release.name in used for release in self._known or ()):
            with self._lock:
                if self._reading is None or self._reading.done():
                    seconds = READ_SECONDS if self._reading else FIRST_READ_SECONDS
                    self._reading, self._deadline = in_thread(self._refresh), time.monotonic() + seconds
                reading, deadline = self._reading, self._deadline
            wait([reading], max(0.0, deadline - time.monotonic()))
        if self._known is None:
            raise AgentmwError(str(self._failure or f"The pointer {self.name} has not answered."))
        return self._known

    def _refresh(self) -> None:
        try:
            self._known, self._failure = self.releases(), None
        except AgentmwError as error:
            if self._known is not None and not self._failure:
                logger.warning("Runs keep the release that was last read from %s. %s", self.name, error)
            self._failure = error


@cache
def _remote(url: str, process: int) -> RemotePointer:
    """One for each process, since a fork keeps a read that is under way and not its thread."""
    return RemotePointer(url)


def _in_folder(name: str | os.PathLike[str]) -> Pointer:
    location = FolderLocation(Path(name))
    return Pointer(location, location.name)


def is_copy(path: Path) -> bool:
    """Whether it is kept by a pointer, or in the cache."""
    holder = path.resolve().parent.parent
    return path.resolve().parent.name == VERSIONS and ((holder / INDEX).is_file() or holder == cache_folder())


def in_use(releases: Sequence[Release]) -> Release | None:
    return next((release for release in reversed(releases) if release.rolled_back_at is None), None)


def followed(name: str | os.PathLike[str]) -> str:
    """The local path of the release that a pointer names right now. Any other name is returned as it is."""
    if not (pointer := Pointer.at(name)):
        return os.fspath(name)
    if not (releases := pointer.releases()):
        raise pointer.never_promoted()
    if not (release := in_use(releases)):
        raise AgentmwError(f"Every release of {pointer.name} has been rolled back. Promote a policy first.")
    return os.fspath(pointer.path(release))


def stamp(reply: BaseMessage, release: Release) -> None:
    """Hold the rest of the run to this release. The mark is in the graph's state, so it outlives a pause."""
    marks = reply.response_metadata.get("releases", [])
    reply.response_metadata["releases"] = list(dict.fromkeys([*marks, release.name]))


def _stamps(messages: Sequence[BaseMessage]) -> set[str]:
    """A run begins after a user's message or an answer."""
    found: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls):
            found.update(message.response_metadata.get("releases", ()))
        elif isinstance(message, AIMessage | HumanMessage):
            break
    return found
