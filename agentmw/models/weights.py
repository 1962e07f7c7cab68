"""Load a model by hub name, from a folder, or as an adapter over its base."""

import os
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    BitsAndBytesConfig,
    PreTrainedModel,
)

from agentmw.errors import AgentmwError
from agentmw.models.bnb import import_bitsandbytes
from agentmw.models.folders import adapter_base, first_line, loading
from agentmw.models.folders import load_tokenizer as load_tokenizer


def pick_device(device: str | None = None) -> torch.device:
    if device is None and torch.cuda.is_available():
        device = f"cuda:{rank}" if (rank := os.environ.get("LOCAL_RANK")) else "cuda"  # torchrun sets it
    elif device is None:
        device = "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise AgentmwError(
            f"The device {device!r} cannot be used: {first_line(error)} Name none to get the best one."
        ) from error


def cpu_has(*features: str) -> bool:
    """Whether the CPU has any of these instruction sets, as torch names them."""
    known = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return any(known.get(feature) for feature in features)


def cpu_has_bf16() -> bool:
    """Elsewhere bfloat16 is emulated, and slower than float32."""
    return cpu_has("avx512_bf16", "amx_bf16")


def best_dtype(device: torch.device) -> torch.dtype:
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native_bf16 else torch.float32


def load_weights(name: str, device: torch.device, dtype: torch.dtype | None = None) -> PreTrainedModel:
    """The model in evaluation mode, with any adapter applied. By default bfloat16 on GPUs that have it."""
    with loading(name):
        model: Any
        if base := adapter_base(name):
            from agentmw.models.lora import apply_adapter

            model = apply_adapter(load_weights(base, device, dtype), name)
        else:
            model = _loader(name).from_pretrained(name, dtype=dtype or best_dtype(device))
    loaded: PreTrainedModel = model.to(device).eval()
    return loaded


def load_4bit(name: str, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    """As QLoRA holds a base model: its linear layers in NF4, quantised one by one as they load."""
    if adapter_base(name):
        raise AgentmwError(
            f"{name} is an adapter, so it cannot be the base of one in 4 bits. Start from its merged model."
        )
    import_bitsandbytes()
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    with loading(name):
        options = {"dtype": dtype, "quantization_config": nf4, "device_map": {"": device}}
        model: PreTrainedModel = _loader(name).from_pretrained(name, **options).eval()
    return model


def _loader(name: str) -> Any:
    """Some models that also read images, such as Mistral Small 3, have no class for text alone."""
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    kind, reads_images = type(config), type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if reads_images and kind not in MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def context_length(model: PreTrainedModel) -> int | None:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def end_tokens(model: PreTrainedModel) -> frozenset[int]:
    ends = model.generation_config.eos_token_id
    return frozenset(ends if isinstance(ends, list) else [] if ends is None else [ends])
