"""Make a loaded model ready to train: its precision, its adapter and what it keeps for the backward pass."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners import lora
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from agentmw.errors import AgentmwError
from agentmw.models.folders import loading
from agentmw.models.weights import best_dtype, cpu_has_bf16, load_weights, pick_device
from agentmw.train.settings import Settings

_ROUTED = {"experts", "gate", "router", "shared_expert_gate"}
_LARGE = 2**22
"""Bytes of a layer's input, from which memory matters more than the time to map it again."""


def load_base(name: str, settings: Settings) -> PreTrainedModel:
    """The model to start from. Under FSDP it waits on the CPU, as it may not fit one device."""
    device = pick_device()
    dtype = torch.float32 if settings.full_weights else _loading_dtype(settings, device)
    try:
        return load_weights(name, torch.device("cpu") if settings.fsdp else device, dtype)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        remedy = "a smaller model" if settings.fsdp else "`fsdp=True` over several GPUs, or a smaller model"
        raise AgentmwError(f"{name} does not fit in memory. Try {remedy}.") from error


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has a type for it. The CPU, Apple's GPUs and cuBLAS each have their own words."""
    said = any(words in str(error) for words in ("allocate memory", "out of memory", "ALLOC_FAILED"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _loading_dtype(settings: Settings, device: torch.device) -> torch.dtype:
    return {"bf16": torch.bfloat16, "fp32": torch.float32, "auto": best_dtype(device)}[settings.precision]


def training_dtype(settings: Settings, model: PreTrainedModel, device: torch.device) -> torch.dtype:
    """On a CPU that has bfloat16, "auto" takes it for weights that were saved in it, and so lose nothing."""
    if settings.precision == "auto" and device.type == "cpu" and cpu_has_bf16():
        values = torch.cat([weight.detach().flatten()[-64:].float() for weight in model.parameters()])
        if torch.equal(values, values.bfloat16().float()):
            return torch.bfloat16
    return _loading_dtype(settings, device)


def computing_in(dtype: torch.dtype, model: PreTrainedModel) -> AbstractContextManager[object]:
    """Autocast, where the weights are kept more precisely than they are computed."""
    return nullcontext() if dtype == model.dtype else torch.autocast(model.device.type, dtype)


def cast(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Buffers are left alone: rotary frequencies need float32."""
    if model.dtype != dtype:
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)


def add_adapter(model: PreTrainedModel, rank: int, like: Path | None = None) -> PeftModel:
    """A new LoRA adapter inside `model`, in float32. It is on the layers of the saved one, `like`, if any."""
    if like:
        with loading(str(like)):
            config: Any = LoraConfig.from_pretrained(str(like))
        config.inference_mode, config.base_model_name_or_path = False, None
        layers = config.target_modules
    else:
        layers = _linear_layers(model)
        config = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules=layers)
    adapter = get_peft_model(model, config)
    assert isinstance(adapter, PeftModel)
    # PEFT shortens the names, and on loading would take a shared expert's "down_proj" for every expert's.
    saved: Any = adapter.peft_config["default"]
    saved.target_modules = layers
    return _quickened(adapter)


def continue_adapter(model: PreTrainedModel, folder: Path) -> PeftModel:
    """The saved adapter inside `model`, ready to be trained further."""
    with loading(str(folder)):
        return _quickened(PeftModel.from_pretrained(model, str(folder), is_trainable=True))


def _quickened(adapter: PeftModel) -> PeftModel:
    for layer in adapter.modules():
        is_linear = type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear
        if is_linear and not (layer.lora_variant or layer.lora_bias["default"]):
            layer.forward = partial(_adapted, layer)  # type: ignore[method-assign]
    return adapter.eval()


def _linear_layers(model: PreTrainedModel) -> list[str]:
    """Those of the language model, less its head and what routes tokens to experts.

    PEFT's "all-linear" would add any vision tower, and every routed expert, which vLLM then refuses.
    """
    inside = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    return [
        name
        for name, layer in model.named_modules()
        if layer in inside and isinstance(layer, nn.Linear | Conv1D) and _ROUTED.isdisjoint(name.split("."))
    ]


def _adapted(layer: Any, inputs: Tensor) -> Tensor:
    """PEFT's layer, less its four extra sweeps over the output and its float32 copy of the input."""
    inputs_NI = inputs.flatten(0, -2)
    outputs_NO: Tensor = layer.base_layer(inputs_NI)
    down, up = (part["default"].weight.to(inputs.dtype) for part in (layer.lora_A, layer.lora_B))
    outputs_NO.addmm_(inputs_NI @ down.T, up.T, alpha=layer.scaling["default"])
    outputs: Tensor = outputs_NO.unflatten(0, inputs.shape[:-1])
    return outputs


def marked_layers(model: PreTrainedModel) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def decoder_layers(model: PreTrainedModel) -> list[nn.Module]:
    if not (layers := marked_layers(model)):
        raise AgentmwError(
            f"{type(model).__name__} does not mark its layers. Turn off gradient checkpointing and FSDP."
        )
    return layers


def recompute_layers(model: PreTrainedModel, wanted: Callable[[], bool] = lambda: True) -> None:
    """Gradient checkpointing. That of transformers needs training mode, which would turn dropout on."""
    for layer in decoder_layers(model):
        layer.forward = partial(_recomputed, layer.forward, wanted)


def _recomputed(forward: Callable[..., Any], wanted: Callable[[], bool], /, *args: Any, **kwargs: Any) -> Any:
    if not (torch.is_grad_enabled() and wanted()):
        return forward(*args, **kwargs)

    def layer(*args: Any) -> Any:
        if args and args[0].is_cpu and args[0].nbytes >= _LARGE:
            _return_free_memory()
        return forward(*args, **kwargs)

    return checkpoint(layer, *args, use_reentrant=False, preserve_rng_state=False)


def _return_free_memory() -> None:
    """glibc keeps the gaps that a layer leaves between the tensors that stay, and seldom fills them again."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
