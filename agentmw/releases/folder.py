"""A pointer in a folder. Writers take turns by a lock, and readers need none."""

import shutil
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from filelock import FileLock

from agentmw.files import publish, replace_file
from agentmw.releases.copies import FilePart
from agentmw.releases.location import INDEX, VERSIONS


class FolderLocation:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.name = str(self.folder)

    def read_index(self) -> bytes | None:
        try:
            return (self.folder / INDEX).read_bytes()
        except FileNotFoundError:
            return None

    def swap_index(self, old: bytes | None, new: str) -> bool:
        with self._lock():
            if is_unchanged := self.read_index() == old:
                replace_file(self.folder / INDEX, new)
            return is_unchanged

    def entries(self) -> list[str]:
        if self.folder.is_dir():
            return [entry.name for entry in self.folder.iterdir()]
        return [self.folder.name] if self.folder.exists() else []

    def has(self, copy: str) -> bool:
        return self.path(copy).exists()

    def path(self, copy: str) -> Path:
        return self.folder / VERSIONS / copy

    def put(self, copy: str, parts: Iterable[FilePart]) -> None:
        """The copy appears whole. Its files do not keep their modes, as nodes may run as another user."""
        draft = self.folder / ".draft"
        with self._lock():
            if self.has(copy):
                return
            shutil.rmtree(draft, ignore_errors=True)  # left by a kill
            (draft if copy.endswith(".py") else draft / copy).mkdir(parents=True)
            try:
                for path, own in groupby(parts, lambda part: part.path):
                    (draft / path).parent.mkdir(parents=True, exist_ok=True)
                    with (draft / path).open("wb") as file:
                        file.writelines(part.data for part in own)
                publish(draft / copy, self.path(copy))
            finally:
                shutil.rmtree(draft)

    def _lock(self) -> FileLock:
        (self.folder / VERSIONS).mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")
