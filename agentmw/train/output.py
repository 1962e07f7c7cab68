"""The folder that training leaves: an adapter or a model, its tokenizer and chat template, and a record."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.files import local_path
from agentmw.models.folders import RECORD, RECORD_FORMAT


def claim(out: Path) -> None:
    """Fail now, and not after training, if the result could not be saved at `out`."""
    if local_path(out, "out").exists() and (not out.is_dir() or any(out.iterdir())):
        raise AgentmwError(f"{out} already exists and is not empty. Name a new folder, or remove it.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryDirectory(dir=out.parent).cleanup()
    except OSError as error:
        raise AgentmwError(f"Cannot write {out}: {error.strerror}. Name another folder.") from error


def version_of(folder: Path) -> str:
    """The hash of the weights in `folder`."""
    hashed = hashlib.sha256()
    for path in sorted(folder.glob("*model*.safetensors")):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: hashed)
    return hashed.hexdigest()[:12]


def write_record(folder: Path, record: Mapping[str, Any]) -> str:
    """Returns the version of the weights in `folder`."""
    version = version_of(folder)
    text = json.dumps({"format": RECORD_FORMAT, "version": version, **record}, indent=2)
    (folder / RECORD).write_text(text, encoding="utf-8")
    return version
