"""An adapter and its base as one plain model, for servers and converters that take no adapter."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Literal, get_args

from agentmw.chunks.skills.library import FILE as SKILLS
from agentmw.errors import AgentmwError, require_extra
from agentmw.files import local_path, publish
from agentmw.models.folders import adapter_bases, load_tokenizer, read_record
from agentmw.releases.registry import followed
from agentmw.train.lineage import FILE as TASKS
from agentmw.train.output import claim, version_of, write_record

Dtype = Literal["float16", "bfloat16", "float32"]

OF_THE_BASE = ("tokenizer.model", "preprocessor_config.json", "processor_config.json")
"""llama.cpp's converter and vLLM read these, which transformers does not save with the weights."""


def merge_adapter(
    adapter: str | os.PathLike[str], out: str | os.PathLike[str], *, dtype: Dtype = "float16"
) -> dict[str, Any]:
    """Write a transformers folder with the adapter merged in, and with the chat template that it learned.

    The merge needs main memory for the model in float32.

    Args:
        adapter: An adapter's folder, or a pointer to one. Any adapters under it are merged too.
        out: A new folder. vLLM serves it, llama.cpp converts it, and training can go on from it.
        dtype: What the weights are saved in. bfloat16 rounds away much of a small change.
    """
    require_extra("local", "torch", "transformers", "peft", purpose="Merging")
    if dtype not in get_args(Dtype):
        raise AgentmwError(f"dtype must be one of {', '.join(get_args(Dtype))}, but is {dtype!r}.")
    source, folder = followed(adapter), local_path(out, "out").resolve()
    if not (bases := adapter_bases(source)):
        raise AgentmwError(f"{adapter} is not an adapter's folder. Name one that has adapter_config.json.")
    base, record = bases[-1], read_record(source)
    claim(folder)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as parent:
        draft = Path(parent, "draft")
        _save_weights(source, draft, dtype)
        load_tokenizer(source).save_pretrained(draft)
        for file in [*_files_of(base), Path(source, SKILLS), Path(source, TASKS)]:
            if file.exists():
                shutil.copyfile(file, draft / file.name)
        if record:
            record["merged_from"] = record.pop("version", None)
        version = write_record(draft, record) if record else version_of(draft)
        publish(draft, folder)
    size = sum(file.stat().st_size for file in folder.iterdir())
    return {"out": str(folder), "version": version, "base_model": base, "dtype": dtype, "bytes": size}


def _save_weights(adapter: str, folder: Path, dtype: Dtype) -> None:
    """They are added in float32, so that each is rounded only once."""
    import torch

    from agentmw.models.weights import load_weights
    from agentmw.train.engine.trainable import cast

    model = load_weights(adapter, torch.device("cpu"), torch.float32)
    cast(model, getattr(torch, dtype))
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise AgentmwError(f"Some weights of {adapter} are not finite in {dtype}. Try `dtype=float32`.")
    model.save_pretrained(folder)
    for file in folder.glob("*.safetensors"):  # Only their owner could read them, and not a server.
        shutil.copymode(folder / "config.json", file)


def _files_of(base: str) -> list[Path]:
    from transformers.utils.hub import cached_file

    quietly = {
        "_raise_exceptions_for_missing_entries": False,
        "_raise_exceptions_for_connection_errors": False,
    }
    found = (cached_file(base, name, **quietly) for name in OF_THE_BASE)
    return [Path(file) for file in found if file]
