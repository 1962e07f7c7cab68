"""What a model's name or folder holds besides its weights. None of it needs torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentmw.errors import AgentmwError
from agentmw.releases.copies import kept_base

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

RECORD = "agentmw.json"
"""Beside a trained adapter: its version, base model, data and settings."""
RECORD_FORMAT = 2
"""Since 2, the chat template that is saved beside the record may have any of `text.families`' syntaxes."""


def load_tokenizer(name: str) -> "PreTrainedTokenizerBase":
    from transformers import AutoTokenizer

    with loading(name):
        base = adapter_base(name)
        own = base is None or Path(name, "tokenizer_config.json").exists()
        # Where mistral_common is installed, Mistral's models would get its tokenizer, which has no template.
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            name if own else base, trust_remote_code=False, mistral_format=False
        )
    return tokenizer


def adapter_config(name: str) -> dict[str, Any]:
    """PEFT's description of an adapter. Empty for a whole model."""
    path = Path(name, "adapter_config.json")
    with loading(name):
        return dict(json.loads(path.read_text(encoding="utf-8"))) if path.exists() else {}


def adapter_base(name: str) -> str | None:
    if kept := kept_base(name):
        return kept
    config = adapter_config(name)
    with loading(name):
        return config["base_model_name_or_path"] if config else None


def adapter_bases(name: str) -> list[str]:
    """All that an adapter is loaded over, the nearest first. The last is a whole model, or is not here."""
    chain = [name]
    while base := adapter_base(chain[-1]):
        if Path(base).is_dir() and any(map(Path(base).samefile, chain)):
            raise AgentmwError(f"{base} is named as its own base. Correct its adapter_config.json.")
        chain.append(base)
    return chain[1:]


def read_record(name: str) -> dict[str, Any]:
    """The training record, or an empty one for a model that we did not train."""
    path = Path(name, RECORD)
    with loading(name):
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    if not (isinstance(record, dict) and isinstance(record.get("format", RECORD_FORMAT), int)):
        raise AgentmwError(f"{path} is not a training record. Restore it, or remove it.")
    if record.get("format", RECORD_FORMAT) > RECORD_FORMAT:
        raise AgentmwError(f"{path} has format {record['format']}, from a newer agentmw. Upgrade to load it.")
    return record


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except AgentmwError:
        raise
    except Exception as error:
        raise AgentmwError(
            f"Cannot load the model {name!r}: {first_line(error)} Give the name of a chat model on "
            "Hugging Face, such as HuggingFaceTB/SmolLM2-135M-Instruct, or a model's or adapter's folder."
        ) from error


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".") + "."
