"""SPACE from logs alone: the chunks of recorded runs, tokenised as the policy will meet them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.models.template import Template
from agentmw.train.batches import Example
from agentmw.train.space.boundaries import Groups
from agentmw.train.space.regroup import Chunk, regroup


@dataclass
class Prepared:
    runs: list[list[Example]] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """The number of actions in each chunk."""
    left_out: Counter[str] = field(default_factory=Counter)

    def summary(self) -> dict[str, Any]:
        return {
            "runs": len(self.runs),
            "rounds": len(self.sizes),
            "actions": sum(self.sizes),
            "rounds_left_out": dict(self.left_out),
        }


def prepare(
    runs: Sequence[Groups], weights: Sequence[float], template: Template, stepwise: bool, context: int | None
) -> Prepared:
    """A chunk that cannot be learned is counted, never cut."""
    prepared = Prepared()
    for groups, weight in zip(runs, weights, strict=True):
        examples = []
        for chunk in regroup(groups, stepwise):
            example = _example(chunk, weight, template, context)
            if isinstance(example, str):
                prepared.left_out[example] += 1
            else:
                examples.append(example)
                prepared.sizes += [] if chunk.inner else [len(chunk.reply.get("tool_calls", ()))]
        if examples:
            prepared.runs.append(examples)
    return prepared


def _example(chunk: Chunk, weight: float, template: Template, context: int | None) -> Example | str:
    """The example, or why there is none."""
    if any(not isinstance(call["function"]["arguments"], dict) for call in chunk.reply.get("tool_calls", ())):
        return "the reply has a malformed call"
    try:
        example = Example(template.prompt(chunk.prompt, chunk.tools), template.reply(chunk.reply), weight)
    except AgentmwError as error:
        return str(error)
    if context and len(example.inputs) >= context:
        return f"longer than the model's context of {context} tokens"
    return example
