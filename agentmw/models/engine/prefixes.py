"""A computed prefix as a safetensors file, so that a new process starts warm.

Format 1 has the tensors `tokens`, `kv` and `hidden`. The tensor `weights` and the metadata's `settings` tell
which model computed them.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from agentmw.errors import AgentmwError
from agentmw.files import publish
from agentmw.models.engine.pool import TokenPool
from agentmw.models.engine.scheduler import Engine

FORMAT = 1
SAMPLED = 64
"""Values from each tensor of weights. Training changes nearly all, and hashing them all takes seconds."""
_REMEDY = "Save the prefix again with this model."


@dataclass(frozen=True)
class Fingerprint:
    """What keys and values depend on, beside the tokens."""

    weights: Tensor
    settings: str

    @classmethod
    def of(cls, model: PreTrainedModel, products: str) -> "Fingerprint":
        """`products` names the precision of the linear layers. Call this before they are packed."""
        flat = (weight.detach().flatten() for weight in model.parameters())
        weights = torch.cat(
            [values[:: len(values) // SAMPLED | 1][:SAMPLED].float().cpu() for values in flat]
        )
        config = model.config.get_text_config()
        settings = {name: getattr(config, name, None) for name in ("rope_parameters", "sliding_window")}
        return cls(weights, json.dumps(settings | {"precision": products}, sort_keys=True))


def save_prefix(engine: Engine, fingerprint: Fingerprint, tokens: list[int], path: Path) -> None:
    pool = _pool(engine, len(tokens))
    with engine.paused():
        kv, hidden = pool.read(tokens)
    tensors = {"tokens": torch.tensor(tokens), "kv": kv.contiguous(), "hidden": hidden}
    metadata = {"format": f"agentmw prefix {FORMAT}", "settings": fingerprint.settings}
    draft = path.with_name(f".{path.name}.{uuid4().hex}")  # threads, and containers, share a process id
    try:
        if path.is_dir():
            raise IsADirectoryError("it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors | {"weights": fingerprint.weights}, draft, metadata)
        publish(draft, path)
    except (OSError, SafetensorError) as error:
        raise AgentmwError(f"Cannot write the prefix to {path}: {error}. Name another file.") from error
    finally:
        if draft.exists():
            draft.unlink()


def load_prefix(engine: Engine, fingerprint: Fingerprint, path: Path) -> int:
    """How many tokens it has."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _require_format(metadata.get("format", ""), path)
            tokens, kv, hidden, weights = map(file.get_tensor, ("tokens", "kv", "hidden", "weights"))
    except (OSError, SafetensorError) as error:
        raise AgentmwError(f"Cannot read a prefix from {path}: {error}. {_REMEDY}") from error
    pool = _pool(engine, tokens.numel())
    # Not to the bit, since another CPU may round differently when it merges an adapter.
    if weights.shape != fingerprint.weights.shape or not weights.allclose(fingerprint.weights, 1e-5, 1e-7):
        raise AgentmwError(f"{path} was computed with other weights. {_REMEDY}")
    if metadata.get("settings") != fingerprint.settings:
        raise AgentmwError(
            f"{path} was computed with {metadata.get('settings')}, and this model has "
            f"{fingerprint.settings}. {_REMEDY}"
        )
    count, (layers, _, heads, _, channels) = tokens.numel(), pool.kv.shape
    shapes = [(count,), (layers, 2, heads, count, channels), (count, pool.hidden.shape[1])]
    if [tokens.shape, kv.shape, hidden.shape] != shapes or not (kv.sum() + hidden.sum()).isfinite():
        raise AgentmwError(f"{path} is damaged. {_REMEDY}")
    with engine.paused():
        pool.write(tokens.tolist(), kv, hidden)
    return len(tokens)


def _require_format(label: str, path: Path) -> None:
    kind, _, number = label.rpartition(" ")
    if kind != "agentmw prefix" or not number.isdecimal():
        raise AgentmwError(f"{path} is not a prefix. Name a file that `save_prefix` wrote.")
    if int(number) > FORMAT:
        raise AgentmwError(f"{path} has format {number}, from a newer agentmw. Upgrade to load it.")


def _pool(engine: Engine, tokens: int) -> TokenPool:
    if not isinstance(pool := engine.cache, TokenPool):
        raise AgentmwError(
            f"{type(engine.model).__name__} keeps a cache of its own kind, which cannot be saved or loaded. "
            "Warm it with one call instead."
        )
    if tokens > pool.capacity:
        raise AgentmwError(
            f"The prefix has {tokens} tokens, and the cache holds {pool.capacity}. Raise cache_bytes."
        )
    return pool
