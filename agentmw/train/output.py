"""The folder that training leaves: a PEFT adapter, its tokenizer and chat template, and a record."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import PreTrainedTokenizerBase

from agentmw.errors import AgentmwError
from agentmw.models.weights import RECORD, RECORD_FORMAT


def claim(out: Path) -> None:
    """Fail now, and not after training, if the adapter could not be saved at `out`."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise AgentmwError(f"{out} already exists and is not empty. Name a new folder, or remove it.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryDirectory(dir=out.parent).cleanup()
    except OSError as error:
        raise AgentmwError(f"Cannot write {out}: {error.strerror}. Name another folder.") from error


def save(
    adapter: PeftModel, tokenizer: PreTrainedTokenizerBase, base: str, record: Mapping[str, Any], out: Path
) -> str:
    """Write the folder whole or not at all. Returns the adapter's version, a hash of its weights."""
    base = str(Path(base).resolve()) if Path(base).is_dir() else base
    adapter.peft_config["default"].base_model_name_or_path = base
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        folder = Path(scratch, "adapter")
        adapter.save_pretrained(str(folder), save_embedding_layers=False)
        tokenizer.save_pretrained(folder)
        version = hashlib.sha256((folder / "adapter_model.safetensors").read_bytes()).hexdigest()[:12]
        header = {"format": RECORD_FORMAT, "version": version, "base_model": base}
        (folder / RECORD).write_text(json.dumps({**header, **record}, indent=2), encoding="utf-8")
        if out.exists():
            out.rmdir()
        folder.rename(out)
    return version
