"""Make a loaded model ready to train: its precision, its adapter and what it keeps for the backward pass."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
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
from agentmw.models.bnb import import_bitsandbytes
from agentmw.models.folders import loading
from agentmw.models.weights import best_dtype, cpu_has_bf16, load_4bit, load_weights, pick_device
from agentmw.train.settings import Settings

_ROUTED = {"experts", "gate", "router", "shared_expert_gate"}
_LARGE = 2**22
"""Bytes of a layer's input, from which memory matters more than the time to map it again."""


def load_base(name: str, settings: Settings) -> PreTrainedModel:
    """The model to start from. Under FSDP it waits on the CPU, as it may not fit one device."""
    device = pick_device()
    dtype = torch.float32 if settings.full_weights else _loading_dtype(settings, device)
    try:
        if settings.qlora:
            model = load_4bit(name, device, dtype)
        else:
            model = load_weights(name, torch.device("cpu") if settings.fsdp else device, dtype)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise out_of_memory(f"{name} does not fit in memory.", settings) from error
    _linear_layers(model, settings.target_modules)  # A wrong name is refused before the logs are tokenised.
    return model


@contextmanager
def memory_advice(settings: Settings) -> Iterator[None]:
    """For what runs after the model has loaded."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        remedies = [] if settings.gradient_checkpointing else ["`gradient_checkpointing=True`"]
        remedies.append(f"`pass_tokens` below {settings.pass_tokens}")
        raise out_of_memory("Training ran out of memory.", settings, *remedies) from error


def out_of_memory(problem: str, settings: Settings, *remedies: str) -> AgentmwError:
    if not (settings.qlora or settings.fsdp):
        remedies += () if settings.full_weights else ("`qlora=True`",)
        remedies += ("`fsdp=True` over several GPUs",)
    return AgentmwError(f"{problem} Try {', or '.join([*remedies, 'a smaller model'])}.")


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
    """Buffers are left alone, as rotary frequencies need float32, and so are 4-bit weights."""
    if model.dtype != dtype:
        for parameter in model.parameters():
            if parameter.is_floating_point():
                parameter.data = parameter.data.to(dtype)


def without_dropout(model: PreTrainedModel) -> PreTrainedModel:
    """Evaluation mode, but for 4-bit layers.

    In that mode, bitsandbytes repacks their weights on some CPUs, in a form that has no backward pass.
    """
    for module in model.modules():
        module.training = hasattr(getattr(module, "weight", None), "quant_state")
    return model


def add_adapter(
    model: PreTrainedModel, rank: int, like: Path | None = None, targets: Sequence[str] = ()
) -> PeftModel:
    """A new LoRA adapter inside `model`, in float32. It is on the layers of the saved one, `like`, if any."""
    if like:
        with loading(str(like)):
            config: Any = LoraConfig.from_pretrained(str(like))
        config.inference_mode, config.base_model_name_or_path = False, None
        layers = config.target_modules
    else:
        layers = _linear_layers(model, targets)
        config = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules=layers)
    import_bitsandbytes()
    adapter = get_peft_model(model, config)
    assert isinstance(adapter, PeftModel)
    # PEFT shortens the names, and on loading would take a shared expert's "down_proj" for every expert's.
    saved: Any = adapter.peft_config["default"]
    saved.target_modules = layers
    return _quickened(adapter)


def continue_adapter(model: PreTrainedModel, folder: Path) -> PeftModel:
    """The saved adapter inside `model`, ready to be trained further."""
    import_bitsandbytes()
    with loading(str(folder)):
        return _quickened(PeftModel.from_pretrained(model, str(folder), is_trainable=True))


def _quickened(adapter: PeftModel) -> PeftModel:
    for layer in adapter.modules():
        if type(layer) is not lora.Linear or type(layer.base_layer) is not nn.Linear:
            continue
        if not (layer.lora_variant or layer.lora_bias["default"]):
            layer.forward = partial(_adapted, layer)  # type: ignore[method-assign]
    return adapter.eval()


def _linear_layers(model: PreTrainedModel, targets: Sequence[str] = ()) -> list[str]:
    """The language model's, less its head and what routes tokens to experts. `targets` choose among them.

    PEFT's "all-linear" would add any vision tower, and every routed expert, which vLLM then refuses.
    """
    inside = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    names = [
        name
        for name, layer in model.named_modules()
        if layer in inside and isinstance(layer, nn.Linear | Conv1D) and _ROUTED.isdisjoint(name.split("."))
    ]
    for target in targets:
        if not any(_is_named(name, target) for name in names):
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in names))
            raise AgentmwError(
                f"`target_modules` names {target!r}, which is no linear layer that can be adapted. "
                f"Name one or more of these, each by itself: {known}."
            )
    return [name for name in names if not targets or any(_is_named(name, target) for target in targets)]


def _is_named(layer: str, target: str) -> bool:
    """By any whole parts of its path: "q_proj", "mlp" or "layers.0"."""
    return f".{target}." in f".{layer}."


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
