"""Attention for many sequences at once, over keys and values that lie scattered in one pool.

Axes: B pieces of a block, T their new tokens, K the tokens that they see, of which S are common to all and
L their own; G key heads, C channels, N the tokens of a pass.
"""

from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agentmw.models.trie import shared_length


class Piece(NamedTuple):
    """Tokens to compute. They follow `start` others on `path`, which lists a sequence's slots in the pool."""

    path: "array[int]"
    start: int
    tokens: Sequence[int]

    @property
    def stop(self) -> int:
        return self.start + len(self.tokens)


class Pooled:
    """One pass over pieces, in the order of `tokens`. A piece may continue another of the same pass."""

    def __init__(self, pieces: Sequence[Piece], kv: Tensor, heads: int) -> None:
        pieces = sorted(pieces, key=lambda piece: -len(piece.tokens))
        self.tokens = [token for piece in pieces for token in piece.tokens]
        self.positions = [at for piece in pieces for at in range(piece.start, piece.stop)]
        slots = [slot for piece in pieces for slot in piece.path[piece.start : piece.stop]]
        self.slots_N = torch.tensor(slots, device=kv.device)
        self._kv = kv
        self._blocks = [_Block(block, kv.device) for block in _blocks(pieces, kv, heads)]

    def __call__(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        window: int | None,
        scale: float | None,
    ) -> Tensor:
        kv = self._kv[layer].flatten(0, 1)
        kv.index_copy_(1, self.slots_N, torch.cat([key[0], value[0]]).to(kv.dtype))
        queries = (query[0] * (scale or query.shape[-1] ** -0.5)).to(kv.dtype)
        parts = queries.split([block.size for block in self._blocks], dim=1)
        outputs = [block.attend(part, kv, window) for block, part in zip(self._blocks, parts, strict=True)]
        return torch.cat(outputs, dim=1)[None].to(value.dtype)


def _blocks(pieces: Sequence[Piece], kv: Tensor, heads: int) -> Iterator[Sequence[Piece]]:
    """Runs of pieces, longest first, that need little padding and whose scores and keys fit a budget."""
    budget = 2**21 if kv.is_cpu else 2**27
    paths = [piece.path for piece in pieces]
    common = shared_length(min(paths), max(paths))
    key_size = 2 * kv.shape[2] * kv.shape[4]
    first, width, seen = 0, len(pieces[0].tokens), 0
    for at, piece in enumerate(pieces):
        seen = max(seen, piece.stop)
        size = (at + 1 - first) * max(width * heads * seen, key_size * (seen - common))
        if at > first and (size > budget or 3 * len(piece.tokens) < 2 * width):
            yield pieces[first:at]
            first, width, seen = at, len(piece.tokens), piece.stop
    yield pieces[first:]


class _Block:
    """Pieces padded to one shape. What they all see, such as a system prompt, is read once."""

    def __init__(self, pieces: Sequence[Piece], device: torch.device) -> None:
        counts_B = np.array([len(piece.tokens) for piece in pieces])
        starts_B = np.array([piece.start for piece in pieces])
        slots_BK = np.zeros((len(pieces), (starts_B + counts_B).max()), np.int64)
        for slots_K, piece in zip(slots_BK, pieces, strict=True):
            slots_K[: piece.stop] = piece.path[: piece.stop]
        shared = int((slots_BK == slots_BK[0]).all(0).cumprod().sum())
        steps_T = np.arange(counts_B.max())
        steps_BT = np.minimum(steps_T, counts_B[:, None] - 1)  # padding repeats a piece's last token

        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(device)

        self.size = int(counts_B.sum())
        self._shared_S, self._own_BL = tensor(slots_BK[0, :shared]), tensor(slots_BK[:, shared:].copy())
        self._positions_BT = tensor(starts_B[:, None] + steps_BT)
        self._padded = tensor(((counts_B.cumsum() - counts_B)[:, None] + steps_BT).ravel())
        self._real = tensor(np.flatnonzero(steps_T < counts_B[:, None]))
        self._masks: dict[int | None, Tensor] = {}

    def attend(self, queries: Tensor, kv: Tensor, window: int | None) -> Tensor:
        """`queries` is [head, token, C], and `kv` is [2G, slot, C] with the keys first."""
        (heads, _, C), G = queries.shape, len(kv) // 2
        (B, T), S, L = self._positions_BT.shape, len(self._shared_S), self._own_BL.shape[1]
        rows = heads // G * T  # query heads that share a key head are stacked, so keys are never repeated
        queries = (
            queries.index_select(1, self._padded).view(G, -1, B, T, C).transpose(1, 2).reshape(G, B, rows, C)
        )
        keys_GSC, values_GSC = kv.index_select(1, self._shared_S).chunk(2)
        keys_GBLC, values_GBLC = kv.index_select(1, self._own_BL.flatten()).view(2, G, B, L, C)
        on_shared = (queries.flatten(1, 2) @ keys_GSC.mT).view(G, B, rows, S)
        scores = torch.cat([on_shared, queries @ keys_GBLC.mT], dim=-1)
        scores.view(G, B, -1, T, S + L).add_(self._mask(window, scores))
        weights = scores.softmax(-1)
        output = (weights[..., :S].flatten(1, 2) @ values_GSC).view(G, B, rows, C)
        output += weights[..., S:] @ values_GBLC
        return output.view(G, B, -1, T, C).transpose(1, 2).reshape(heads, -1, C).index_select(1, self._real)

    def _mask(self, window: int | None, like: Tensor) -> Tensor:
        if window not in self._masks:
            back_B1TK = self._positions_BT[:, None, :, None] - torch.arange(
                like.shape[-1], device=like.device
            )
            hidden_B1TK = (back_B1TK < 0) | (back_B1TK >= window) if window else back_B1TK < 0
            self._masks[window] = like.new_zeros(hidden_B1TK.shape).masked_fill_(hidden_B1TK, -torch.inf)
        return self._masks[window]
