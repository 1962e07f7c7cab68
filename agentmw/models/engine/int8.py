"""Linear layers that multiply mostly in int8.

The rounding error of x Wᵀ grows with |x| |W|, so both are made small and even before they are rounded. No
step changes the exact product, so an unusual input loses some accuracy and nothing else:

1. Each channel's size is shared equally between the inputs and the weights (SmoothQuant).
2. The few directions that hold most of either are taken out, and multiplied in float32 (as in SVDQuant).
3. The rest is rotated, which spreads a large value over its neighbours (QuaRot).

Axes: N tokens, I inputs, O outputs, R directions in float32.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

DIRECTIONS = 64
"""The most directions that stay in float32. More are more accurate, and take longer."""
ROTATED = 64
"""Values are rotated in groups of this many."""


class _Rounded(NamedTuple):
    exact_NR: Tensor
    integers_NI: Tensor
    scales_N1: Tensor
    """One for each row, so a token's result does not depend on its neighbours."""


class _Basis:
    """Fitted to the weights of the layers that read one input, and to a sample of that input."""

    def __init__(self, weights_OI: Tensor, sample_NI: Tensor) -> None:
        # Each token counts equally, or the first one's huge activations would set every scale.
        inputs_I = nn.functional.normalize(sample_NI).square().mean(0)
        weights_I = weights_OI.square().mean(0)
        self.smoothing_I = (_positive(weights_I) / _positive(inputs_I)) ** 0.25
        weights_OI, sample_NI = weights_OI / self.smoothing_I, sample_NI * self.smoothing_I
        typical = sample_NI.norm(dim=1).median() * math.sqrt(len(sample_NI))
        rows = torch.cat([sample_NI / _positive(typical), weights_OI / _positive(weights_OI.norm())])
        self._directions_IR = _main_directions(rows, min(DIRECTIONS, rows.shape[1] // 8))
        self._directions_RI = self._directions_IR.T.contiguous()

    def round(self, smoothed_NI: Tensor) -> _Rounded:
        """Overwrites its argument."""
        exact_NR = smoothed_NI @ self._directions_IR
        rest_NI = smoothed_NI.addmm_(exact_NR, self._directions_RI, alpha=-1)
        group = math.gcd(rest_NI.shape[1], ROTATED)
        rotated_NI = (rest_NI.reshape(-1, group) @ _hadamard(group)).view_as(rest_NI)
        scales_N1 = torch.abs(rotated_NI, out=rest_NI).amax(1, keepdim=True).clamp_min_(1e-30).div_(127)
        return _Rounded(exact_NR, rotated_NI.div_(scales_N1).round_().to(torch.int8), scales_N1)


class LastInput:
    """An MLP's two halves are projected from one input, which is rounded once. A model has one of these."""

    def __init__(self) -> None:
        self._last: tuple[Tensor, _Basis, _Rounded] | None = None

    def rounded(self, inputs: Tensor, basis: _Basis) -> _Rounded:
        if not self._last or self._last[0] is not inputs or self._last[1] is not basis:
            self._last = inputs, basis, basis.round(inputs.flatten(0, -2) * basis.smoothing_I)
        return self._last[2]


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, basis: _Basis, last: LastInput) -> None:
        super().__init__()
        exact_OR, integers_OI, scales_O1 = basis.round(linear.weight.detach() / basis.smoothing_I)
        self.weights_IO, self._scales_O = integers_OI.T, scales_O1[:, 0]
        self._exact_RO, self._bias_O = exact_OR.T.contiguous(), linear.bias
        self._basis, self._last = basis, last

    def forward(self, inputs: Tensor) -> Tensor:
        exact_NR, integers_NI, scales_N1 = self._last.rounded(inputs, self._basis)
        products_NO = torch._int_mm(integers_NI, self.weights_IO)
        # In place, since fresh memory for the floats takes longer than scaling them.
        outputs_NO = products_NO.view(torch.float32).copy_(products_NO)
        outputs_NO.mul_(scales_N1).mul_(self._scales_O).addmm_(exact_NR, self._exact_RO)
        if self._bias_O is not None:
            outputs_NO += self._bias_O
        return outputs_NO.view(*inputs.shape[:-1], len(self._scales_O))


def int8_linears(linears: Sequence[nn.Linear], sample: Tensor, last: LastInput) -> list[Int8Linear]:
    """Replacements for layers that read the same input, of which `sample` is an example."""
    basis = _Basis(torch.cat([linear.weight.detach() for linear in linears]), sample.flatten(0, -2))
    return [Int8Linear(linear, basis, last) for linear in linears]


def _positive(sizes: Tensor) -> Tensor:
    """A channel that the sample leaves at zero may still be used later."""
    return sizes + 1e-3 * sizes.median() + 1e-20


def _main_directions(rows: Tensor, count: int) -> Tensor:
    """[I, R], orthonormal, by subspace iteration. `torch.svd_lowrank` would use the caller's random state."""
    directions_IR = torch.randn(
        rows.shape[1], count, generator=torch.Generator().manual_seed(0), device="cpu"
    )
    for _ in range(3):
        directions_IR = torch.linalg.qr(rows.T @ (rows @ directions_IR)).Q
    return directions_IR.contiguous()


@cache
def _hadamard(size: int) -> Tensor:
    """An orthogonal matrix that spreads each of `size` values evenly over all of them."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))
