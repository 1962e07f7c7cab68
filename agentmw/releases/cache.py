"""This machine's copies of releases that are kept elsewhere. Pointers and processes share them."""

import os
import shutil
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from agentmw.errors import AgentmwError
from agentmw.releases.copies import checked, is_intact
from agentmw.releases.folder import FolderLocation
from agentmw.releases.location import RemoteLocation

_verified: set[Path] = set()
"""By this process."""


def cache_folder() -> Path:
    return Path(os.environ.get("AGENTMW_CACHE") or user_cache_path("agentmw")).expanduser().resolve()


def fetched(location: RemoteLocation, copy: str) -> Path:
    """The copy's local path. It is downloaded unless it is there with the right checksum."""
    cache = FolderLocation(cache_folder())
    path = cache.path(copy)
    try:
        if not (path.exists() and (path in _verified or is_intact(path))):
            _download(location, copy, cache)
    except OSError as error:
        raise AgentmwError(
            f"Cannot use the cache {cache.name}: {error.strerror}. Set AGENTMW_CACHE to a writable folder."
        ) from None
    _verified.add(path)
    return path


def _download(location: RemoteLocation, copy: str, cache: FolderLocation) -> None:
    path = cache.path(copy)
    damaged = (
        f"{copy} in {location.name} is missing or damaged: its checksum differs. Roll back, or restore it."
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.folder / ".download"):
        if is_intact(path):  # Another process was first.
            return
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        with closing(location.parts(copy)) as parts:
            cache.put(copy, checked(copy, parts, damaged))
