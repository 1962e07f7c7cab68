"""Writing a file or a folder whole or not at all."""

import os
from pathlib import Path


def replace_file(path: Path, text: str) -> None:
    """A reader, or a crash, finds the old text or the new and never a mixture."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        _flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, path: Path) -> None:
    """Make a file or folder appear at `path`, whole or not at all, even if the power fails."""
    for written in [*draft.rglob("*"), draft]:
        _flush(written)
    if path.is_dir():
        path.rmdir()
    draft.rename(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
