"""Faster linear layers for inference on a CPU. Both kinds are oneDNN's kernels, through private torch calls.

So each is tried on a small layer first, and the model is left as it is if that fails or gives a wrong answer.
Replaced layers can no longer be trained.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from agentmw.models.engine.int8 import LastInput, int8_linears
from agentmw.models.weights import cpu_has

logger = logging.getLogger(__name__)

MLP = ("gate_proj", "up_proj", "down_proj")
"""Only these become int8. Attention's projections are less of the work, and are more sensitive."""


class _Packed(nn.Module):
    """Float32, laid out once. A plain layer rearranges its weights on every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")
        return outputs


def pack_linears(decoder: nn.Module) -> None:
    """Replace the projections that are still plain, with no loss of precision."""
    if _works(lambda linear, _: _Packed(linear)):
        for name in _projections(decoder, ("_proj",)):
            decoder.set_submodule(name, _Packed(_linear(decoder, name)))


def has_int8() -> bool:
    """Without these instructions, torch multiplies integers in a plain loop."""
    return cpu_has("avx512_vnni") and _works(
        lambda linear, inputs: int8_linears([linear], inputs, LastInput())[0]
    )


def has_mlps(decoder: nn.Module) -> bool:
    """A mixture's experts, for one, are not linear layers."""
    return bool(_projections(decoder, MLP))


@torch.no_grad()
def quantise_mlps(decoder: nn.Module, run_sample: Callable[[], object]) -> None:
    """Replace their projections with int8 ones, fitted to the inputs that they get during `run_sample`."""
    inputs: dict[str, Tensor] = {}

    def note(name: str, _: nn.Module, arguments: tuple[Tensor]) -> None:
        inputs[name] = arguments[0]

    names = _projections(decoder, MLP)
    hooks = [_linear(decoder, name).register_forward_pre_hook(partial(note, name)) for name in names]
    run_sample()
    for hook in hooks:
        hook.remove()
    last = LastInput()
    for sample in dict.fromkeys(inputs.values()):
        readers = [name for name, each in inputs.items() if each is sample]
        layers = int8_linears([_linear(decoder, name) for name in readers], sample, last)
        for name, layer in zip(readers, layers, strict=True):
            decoder.set_submodule(name, layer)


def _projections(decoder: nn.Module, endings: tuple[str, ...]) -> list[str]:
    """By name, so that a replaced layer's weights are freed at once."""
    return [
        name
        for name, layer in decoder.named_modules()
        # Other layers, such as a mixture's router, may have their weights read directly.
        if type(layer) is nn.Linear and name.endswith(endings)
        if layer.weight.is_cpu and layer.weight.dtype == torch.float32
    ]


def _linear(decoder: nn.Module, name: str) -> nn.Linear:
    return cast(nn.Linear, decoder.get_submodule(name))


@torch.no_grad()
def _works(replace: Callable[[nn.Linear, Tensor], nn.Module]) -> bool:
    generator, linear = torch.Generator().manual_seed(0), nn.Linear(128, 64, bias=False, device="meta")
    linear.weight = nn.Parameter(torch.randn(64, 128, generator=generator, device="cpu"))
    inputs = torch.randn(1, 32, 128, generator=generator, device="cpu")
    try:
        error = (replace(linear, inputs)(inputs) - linear(inputs)).norm() / linear(inputs).norm()
    except Exception as fault:
        logger.info("A faster linear layer is not available in this torch: %r", fault)
        return False
    return bool(error < 0.02)
