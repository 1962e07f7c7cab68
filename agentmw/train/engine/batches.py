"""Tokenised examples, and their division into passes that share as much as memory allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from agentmw.models.engine.trie import shared_length

SHORTEST_STEM = 32
"""A shorter prefix is cheaper to compute again than to give a pass of its own."""


@dataclass(frozen=True)
class Example:
    """One turn: the prompt that the policy will see, and the reply to learn. Only the reply has a loss."""

    prompt: list[int]
    reply: list[int]
    weight: float = 1.0

    def __len__(self) -> int:
        return len(self.prompt) + len(self.reply)

    @property
    def inputs(self) -> list[int]:
        """The last token predicts nothing, so it is never computed."""
        return [*self.prompt, *self.reply[:-1]]


@dataclass(frozen=True)
class Stem:
    """Prompt tokens with which several passes start. They are computed once, forward and backward."""

    tokens: list[int]
    parts: "list[Part]"


Part = Stem | list[int]
"""A list holds the indices of the examples in one pass."""


class _Row(NamedTuple):
    """An example in sorted order, where it shares as much with the one before as with any earlier one."""

    number: int
    example: Example
    shared: int

    @property
    def length(self) -> int:
        return len(self.example) - 1


def plan(examples: Sequence[Example], size: int, *, stems: bool, rank: int = 0, ranks: int = 1) -> list[Part]:
    """The passes of one process of `ranks`. Each holds `size` tokens, or one long path and `size` more."""
    rows = _share(_sorted(examples), rank, ranks)
    if not rows:
        return []
    return _divide(rows, size, 0) if stems else _fill(rows, size, 0)


def tree_size(examples: Sequence[Example]) -> int:
    """The tokens to compute when each shared one is computed once."""
    return sum(row.length - row.shared for row in _sorted(examples))


def planned_tokens(parts: Sequence[Part], examples: Sequence[Example], start: int = 0) -> int:
    """The tokens that these passes compute, after `start` that stems hold."""
    total = 0
    for part in parts:
        if isinstance(part, Stem):
            total += len(part.tokens) + planned_tokens(part.parts, examples, start + len(part.tokens))
        else:
            total += tree_size([examples[number] for number in part]) - start
    return total


def _sorted(examples: Sequence[Example]) -> list[_Row]:
    ordered = sorted((example.inputs, number) for number, example in enumerate(examples))
    return [
        _Row(number, examples[number], shared_length(before, inputs))
        for (before, _), (inputs, number) in pairwise([([], 0), *ordered])
    ]


def _share(rows: list[_Row], rank: int, ranks: int) -> list[_Row]:
    """An equal slice of the tree. Neighbours stay together, as they share the most."""
    ends = list(accumulate(row.length - row.shared for row in rows))
    return [row for row, end in zip(rows, ends, strict=True) if (end - 1) * ranks // ends[-1] == rank]


def _divide(rows: list[_Row], size: int, start: int) -> list[Part]:
    """Passes for rows whose first `start` tokens are held by stems."""
    if len(rows) == 1 or _nodes(rows, start) <= size:
        return [[row.number for row in rows]]
    fork = min(row.shared for row in rows[1:])
    # A stem has no loss, so it stops before the first token that predicts a reply.
    end = min(fork, *(len(row.example.prompt) - 1 for row in rows))
    if end < fork and len(passes := _fill(rows, size, start)) == 1:
        return passes
    if end - start >= SHORTEST_STEM:
        return [Stem(rows[0].example.prompt[start:end], _divide(rows, size, end))]
    if end < fork:
        return passes
    cuts = [0, *(i for i, row in enumerate(rows) if i and row.shared == fork), len(rows)]
    groups: list[list[_Row]] = []
    for first, last in pairwise(cuts):
        if groups and _nodes(groups[-1] + rows[first:last], start) <= size:
            groups[-1] += rows[first:last]
        else:
            groups.append(rows[first:last])
    return [part for group in groups for part in _divide(group, size, start)]


def _fill(rows: list[_Row], size: int, start: int) -> list[Part]:
    """Passes that share nothing with each other. The turns of a long run lie on one path, so take one."""
    passes: list[list[int]] = []
    nodes = longest = 0
    for row in rows:
        nodes, longest = nodes + row.length - row.shared, max(longest, row.length - start)
        if not passes or nodes > longest + size:
            passes.append([])
            nodes = longest = row.length - start
        passes[-1].append(row.number)
    return [*passes]


def _nodes(rows: list[_Row], start: int) -> int:
    return rows[0].length - start + sum(row.length - row.shared for row in rows[1:])
