"""Tokenised examples, and their packing into token trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentmw.models.trie import shared_length


@dataclass(frozen=True)
class Example:
    """One turn: the prompt that the policy will see, and the reply to learn. Only the reply has a loss."""

    prompt: list[int]
    reply: list[int]
    weight: float

    @property
    def inputs(self) -> list[int]:
        """The last token predicts nothing, so it is never computed."""
        return [*self.prompt, *self.reply[:-1]]


def pack(examples: Sequence[Example], max_nodes: int) -> Iterator[list[Example]]:
    """Split examples into groups whose token trees hold at most `max_nodes`. Shared prefixes stay together.

    An example that is longer than that forms a group of its own.
    """
    group: list[Example] = []
    nodes = 0
    for example in sorted(examples, key=lambda example: example.inputs):
        added = len(example.inputs) - (shared_length(group[-1].inputs, example.inputs) if group else 0)
        if group and nodes + added > max_nodes:
            yield group
            group, nodes, added = [], 0, len(example.inputs)
        group.append(example)
        nodes += added
    if group:
        yield group
