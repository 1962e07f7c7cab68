"""Load a model by hub name, from a folder, or as an adapter over its base."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from agentmw.errors import AgentmwError

RECORD = "agentmw.json"
"""Beside a trained adapter: its version, base model, data and settings."""
RECORD_FORMAT = 1


def pick_device(device: str | None = None) -> torch.device:
    if device is None:
        device = (
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise AgentmwError(
            f"The device {device!r} cannot be used: {_first_line(error)} Name none to get the best one."
        ) from error


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    with _loading(name):
        base = adapter_base(name)
        own = base is None or Path(name, "tokenizer_config.json").exists()
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(name if own else base)
    return tokenizer


def load_weights(name: str, device: torch.device) -> PreTrainedModel:
    """The model in evaluation mode, with any adapter merged in. bfloat16 on GPUs that have it."""
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    with _loading(name):
        model: Any
        if base := adapter_base(name):
            from peft import PeftModel

            model = PeftModel.from_pretrained(load_weights(base, device), name).merge_and_unload()
        else:
            model = AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.bfloat16 if native_bf16 else torch.float32
            )
    loaded: PreTrainedModel = model.to(device).eval()
    return loaded


def context_length(model: PreTrainedModel) -> int | None:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def adapter_base(name: str) -> str | None:
    config = Path(name, "adapter_config.json")
    return (
        json.loads(config.read_text(encoding="utf-8"))["base_model_name_or_path"] if config.exists() else None
    )


def read_record(name: str) -> dict[str, Any]:
    """The training record, or an empty one for a model that we did not train."""
    path = Path(name, RECORD)
    with _loading(name):
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    if record.get("format", RECORD_FORMAT) > RECORD_FORMAT:
        raise AgentmwError(f"{path} has format {record['format']}, from a newer agentmw. Upgrade to load it.")
    return record


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except AgentmwError:
        raise
    except Exception as error:
        raise AgentmwError(
            f"Cannot load the model {name!r}: {_first_line(error)} Give the name of a chat model on "
            "Hugging Face, such as HuggingFaceTB/SmolLM2-135M-Instruct, or a model's or adapter's folder."
        ) from error


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".") + "."
