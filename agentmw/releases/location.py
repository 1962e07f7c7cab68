"""What a pointer needs of the place that holds it, and which place a name stands for."""

import os
import re
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Protocol

from agentmw.errors import hide_passwords
from agentmw.releases.copies import FilePart

INDEX = "pointer.json"
VERSIONS = "versions"

IN_DATABASE = re.compile(r"(?P<store>.+)#(?P<name>[\w.-]+)")
_SCHEME = re.compile(r"([a-z][\w.-]*)(?:\+\w+)?://")


class Location(Protocol):
    name: str
    """For messages and records, so without a password."""

    def read_index(self) -> bytes | None:
        """None before the first promotion."""

    def swap_index(self, old: bytes | None, new: str) -> bool:
        """Replace it in one step. False, with nothing changed, if it is no longer `old`."""

    def entries(self) -> list[str]:
        """The names of the files and folders that are there."""

    def has(self, copy: str) -> bool: ...

    def put(self, copy: str, parts: Iterable[FilePart]) -> None: ...


class RemoteLocation(Location, Protocol):
    def parts(self, copy: str) -> Generator[FilePart, None, None]:
        """It holds a connection until it is closed."""


def is_remote(name: str | os.PathLike[str]) -> bool:
    """Whether it is the URL of a pointer. One of HTTP names a model's server, and cannot be promoted to."""
    if not (scheme := _SCHEME.match(os.fspath(name))) or scheme[1] in ("http", "https"):
        return False
    import fsspec

    return _is_postgres(name) or scheme[1] in {*fsspec.available_protocols(), *fsspec.registry}


def short_name(name: str) -> str:
    """The end of a policy's name, such as "live", which is the same however a machine reaches it."""
    if _is_postgres(name) and (named := IN_DATABASE.fullmatch(name)):
        return named["name"]
    return Path(hide_passwords(name)).name


def remote_location(url: str) -> RemoteLocation:
    if _is_postgres(url):
        from agentmw.releases.postgres import PostgresLocation

        return PostgresLocation(url)
    from agentmw.releases.filesystem import FilesystemLocation

    return FilesystemLocation(url)


def _is_postgres(name: str | os.PathLike[str]) -> bool:
    return bool(re.match(r"postgres(ql)?[:+]", os.fspath(name)))
