"""What a pointer keeps of a policy: a copy that is named by the hash of its content, and never changed.

An adapter names its base by a path on the machine that trained it. So a base in a local folder gets a copy of
its own, which later adapters share, and the adapter's copy has one more file, with the name of that copy.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from agentmw.errors import AgentmwError

BASE = "agentmw_base.txt"
NAME = re.compile(r"[0-9a-f]+(\.py)?")
BLOCK_BYTES = 2**22


class FilePart(NamedTuple):
    """A copy travels in parts, each file's in order, since weights need not fit in memory."""

    path: str
    """The copy's name, and then the file's path in it if the copy is a folder."""
    data: bytes


@dataclass(frozen=True)
class Copy:
    """One that has yet to be made."""

    name: str
    digest: str
    """Of the policy's own files, which is how a comparison knows it."""
    files: Mapping[str, Path | bytes]

    @classmethod
    def of_source(cls, source: str) -> "Copy":
        code = source.encode(errors="replace")
        digest = _short(hashlib.sha256(code))
        return cls(f"{digest}.py", digest, {f"{digest}.py": code})

    @classmethod
    def of_folder(cls, folder: Path, base: "Copy | None" = None) -> "Copy":
        own = _digests(folder)
        digests = dict(own)
        files: dict[str, Path | bytes] = {file: folder / file for file in own}
        if base:
            files[BASE] = base.name.encode()
            digests[BASE] = _short(hashlib.sha256(base.name.encode()))
        name = _combined(digests)
        return cls(name, _combined(own), {f"{name}/{file}": source for file, source in files.items()})

    def parts(self) -> Iterator[FilePart]:
        for path, source in self.files.items():
            with source.open("rb") if isinstance(source, Path) else BytesIO(source) as file:
                yield from parts_of(path, file)


def copies_of(folders: Sequence[Path]) -> list[Copy]:
    """For an adapter's folder and then those of its bases, in the same order."""
    copies: list[Copy] = []
    for folder in reversed(folders):
        copies.insert(0, Copy.of_folder(folder, copies[0] if copies else None))
    return copies


def kept_base(folder: str) -> str | None:
    """The copy of its base, if `folder` is the copy of an adapter that has one."""
    link = Path(folder, BASE)
    if not (link.is_file() and NAME.fullmatch(name := link.read_text(encoding="utf-8"))):
        return None
    base = link.parent.resolve().with_name(name)
    return os.fspath(base) if base.is_dir() else None


def parts_of(path: str, file: Any) -> Iterator[FilePart]:
    yield FilePart(path, file.read(BLOCK_BYTES))  # An empty file has a part too.
    while data := file.read(BLOCK_BYTES):
        yield FilePart(path, data)


def checked(name: str, parts: Iterable[FilePart], problem: str) -> Iterator[FilePart]:
    """Pass the parts on, and raise `problem` before the end unless they are those of the copy `name`."""
    hashes: defaultdict[str, Any] = defaultdict(hashlib.sha256)
    for part in parts:
        copy, _, file = part.path.partition("/")
        if copy != name or ".." in Path(file).parts:
            raise AgentmwError(problem)
        hashes[file].update(part.data)
        yield part
    digests = {file: _short(hashed) for file, hashed in hashes.items()}
    if name not in (_combined(digests), f"{digests.get('')}.py"):
        raise AgentmwError(problem)


def digest_of(path: Path) -> str:
    """A hash of a file, or of a folder's own files and their names. A copy has the digest of its source."""
    if path.is_file():
        with path.open("rb") as file:
            return _short(hashlib.file_digest(file, "sha256"))
    return _combined(_digests(path))


def is_intact(copy: Path) -> bool:
    """Whether it has the content that its name was made from."""
    if not copy.is_dir():
        return copy.is_file() and digest_of(copy) == copy.stem
    return _combined({file: digest_of(copy / file) for file in _files(copy)}) == copy.name


def _digests(folder: Path) -> dict[str, str]:
    return {file: digest_of(folder / file) for file in _files(folder) if file != BASE}


def _combined(digests: Mapping[str, str]) -> str:
    return _short(hashlib.sha256(json.dumps(sorted(digests.items())).encode()))


def _short(hashed: Any) -> str:
    return str(hashed.hexdigest()[:12])


def _files(folder: Path) -> list[str]:
    """Links are followed, so that a copy stands alone."""
    found = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in found if path.is_file())
