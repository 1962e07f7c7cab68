"""Writing a file whole or not at all."""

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
    finally:
        draft.unlink(missing_ok=True)
