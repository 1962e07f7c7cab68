"""Open whatever was named, by its content and not by its name: gzip, Parquet, SQLite, JSON or a sheet."""

import gzip
import io
import json
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from agentmw.errors import AgentmwError, require_extra
from agentmw.logs.problems import Place, Problems
from agentmw.logs.text import MAX_RECORD, Records, json_records, sheet_records, too_large

MAX_EXPANSION = 500
"""Deflate cannot pass 1,032 to 1, and logs seldom pass 50."""
MAX_DECOMPRESSED = 64 << 30
_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".gz", ".db", ".sqlite", ".sqlite3"}
_PACKED = {b"PK\3\4": "zip or Excel", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2", b"\xfd7zXZ": "xz"}
_JSON = re.compile(r"[\s\ufeff]*(?:\{|\[\s*(?:[\[{]|$))")


@dataclass(frozen=True, slots=True)
class Opened:
    modified: float
    records: Records
    database: Path | None = None


def log_files(folder: Path) -> Iterator[Path]:
    """The files below a folder that may be logs, in name order. Hidden and empty files are passed over."""
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if not hidden and path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                head = file.read(256)
            if (
                path.suffix.lower() in _SUFFIXES
                or head.startswith((b"\x1f\x8b", b"PAR1", b"SQLite format 3", *_PACKED))
                or _JSON.match(head.decode(json.detect_encoding(head), "replace"))
            ):
                yield path


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def opened(path: str, problems: Problems, is_header: Callable[[list[str]], bool]) -> Iterator[Opened]:
    name = display_name(path)
    with ExitStack() as stack:
        try:
            raw = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise AgentmwError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        on_disk = Path(path) if path != "-" and Path(path).is_file() else None
        modified = on_disk.stat().st_mtime if on_disk else time.time()
        source = _Counted(raw)
        if source.head.startswith(b"\x1f\x8b"):
            source, on_disk = _Counted(_Inflated(source, name, problems)), None
        if source.head.startswith((b"PAR1", b"SQLite format 3")):
            if not on_disk:  # Both formats need to seek.
                on_disk = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "input"
                with on_disk.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
            if source.head.startswith(b"PAR1"):
                yield Opened(modified, _parquet_records(on_disk, name, problems))
            else:
                yield Opened(modified, iter(()), on_disk)
            return
        if packing := next((kind for start, kind in _PACKED.items() if source.head.startswith(start)), None):
            problems.skip(Place(name), f"it is a {packing} file; unpack it, or save it as CSV or JSON")
            yield Opened(modified, iter(()))
            return
        encoding = json.detect_encoding(source.head)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        text = io.TextIOWrapper(io.BufferedReader(source), encoding, errors)
        head = text.read(1 << 16)
        # A first line that is damaged or a banner should not hide the JSON after it.
        if any(map(_JSON.match, head.lstrip().split("\n")[:3])):
            yield Opened(modified, json_records(text, head, name, problems))
        else:
            yield Opened(modified, sheet_records(text, head, name, problems, is_header))


class _Counted(io.RawIOBase):
    """A stream whose first bytes can be looked at, even in a pipe, and that counts what is read."""

    def __init__(self, file: "IO[bytes] | _Inflated") -> None:
        self._file, self.count = file, 0
        self.head = self._unread = file.read(16)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        data = data or self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)


class _Inflated:
    def __init__(self, source: _Counted, name: str, problems: Problems) -> None:
        self._source, self._name, self._problems = source, name, problems
        self._file: gzip.GzipFile | None = gzip.GzipFile(fileobj=source)
        self._count = 0

    def read(self, size: int) -> bytes:
        try:
            data = self._file.read1(size) if self._file else b""
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            self._problems.skip(Place(self._name), f"the rest of the gzip data is damaged ({error})")
            self._file, data = None, b""
        self._count += len(data)
        if self._count > min(MAX_DECOMPRESSED, max(MAX_RECORD, MAX_EXPANSION * self._source.count)):
            raise _expands_too_far(self._name)
        return data


def _expands_too_far(name: str) -> AgentmwError:
    return AgentmwError(
        f"{name} decompresses to more than the limit: {MAX_EXPANSION} times its size, or "
        f"{MAX_DECOMPRESSED >> 30} GiB. If you trust it, save it without compression and import that."
    )


def _parquet_records(path: Path, name: str, problems: Problems) -> Records:
    require_extra("parquet", "pyarrow", purpose="Reading Parquet")
    import pyarrow
    import pyarrow.parquet

    row = 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            groups = [file.metadata.row_group(index) for index in range(file.metadata.num_row_groups)]
            if any(group.total_byte_size > MAX_RECORD * max(1, group.num_rows) for group in groups):
                raise too_large(Place(name))
            size = sum(group.total_byte_size for group in groups)
            if size > min(MAX_DECOMPRESSED, max(16 * MAX_RECORD, MAX_EXPANSION * path.stat().st_size)):
                raise _expands_too_far(name)
            for batch in file.iter_batches(batch_size=64):
                for row, record in enumerate(batch.to_pylist(maps_as_pydicts="lossy"), row + 1):  # noqa: B020
                    yield Place(name, row), record
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        problems.skip(Place(name, row + 1), f"the rest of the Parquet data is damaged ({error})")
