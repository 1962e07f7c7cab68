"""Apply a saved adapter to its base model, and leave a plain transformers model.

Most of an adapter's changes are smaller than the gap between two bfloat16 numbers, so merging would round
them away. Below float32, each linear layer keeps the two factors and adds their product to its output.
Axes: N tokens, I inputs, O outputs.
"""

from typing import Any

import torch
from peft import PeftModel
from peft.tuners import lora
from torch import Tensor, nn
from transformers import PreTrainedModel

from agentmw.models.bnb import import_bitsandbytes


def apply_adapter(model: PreTrainedModel, folder: str) -> PreTrainedModel:
    """Takes over `model`. Whatever is not plain LoRA on a linear layer is merged at any precision."""
    import_bitsandbytes()
    adapter = PeftModel.from_pretrained(model, folder)
    if model.dtype != torch.float32:
        for layer in adapter.modules():
            if type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear and not layer.lora_variant:
                _keep_apart(layer)
    merged: PreTrainedModel = adapter.merge_and_unload()
    return merged


@torch.no_grad()
def _keep_apart(layer: Any) -> None:
    """Move the factors from PEFT's layer to the linear layer under it, so that merging adds nothing."""
    linear, saved_up = layer.base_layer, layer.lora_B["default"].weight
    down, up = layer.lora_A["default"].weight, layer.scaling["default"] * saved_up
    if hasattr(linear, "adapter_down"):  # an adapter over an adapter is one of their summed rank
        down, up = torch.cat([linear.adapter_down, down]), torch.cat([linear.adapter_up, up], dim=1)
    else:
        linear.register_forward_hook(_add_product)
    linear.adapter_down = nn.Parameter(down.to(linear.weight), requires_grad=False)
    linear.adapter_up = nn.Parameter(up.to(linear.weight), requires_grad=False)
    saved_up.zero_()


def _add_product(linear: Any, arguments: tuple[Tensor], outputs: Tensor) -> Tensor:
    inputs_NI, outputs_NO = arguments[0].flatten(0, -2), outputs.flatten(0, -2)
    outputs_NO.addmm_(inputs_NI @ linear.adapter_down.T, linear.adapter_up.T)
    return outputs_NO.view_as(outputs)
