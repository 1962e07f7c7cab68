"""Rewrite logged turns as those of a policy that acts in chunks.

Two turns merge only if the second did not need the first's result. Argument tracing finds a result that
supplied a value. A result that decided what to do shows as comparable runs going different ways.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentmw.logs.turns import Turn, chunks, merged
from agentmw.messages import Message, ToolSchema
from agentmw.runs.tracing import trace

AGREEMENT = 0.9
"""The share of comparable turns that must take the same action for it to count as planned."""


@dataclass(frozen=True)
class Chunk:
    prompt: list[Message]
    tools: list[ToolSchema]
    reply: Message
    inner: bool = False
    """A logged turn that another chunk also covers."""


def regroup(runs: Sequence[Sequence[Turn]], max_actions: int, stepwise: bool = False) -> list[list[Chunk]]:
    """For each run, its chunks, each with the prompt that follows from the chunks before it.

    With `stepwise`, the turns that were merged away follow as they were logged. A policy that has seen only
    whole chunks is lost in the middle of one.
    """
    planned = _planned([turn for run in runs for turn in run])
    regrouped = []
    for run in runs:
        groups = chunks(run, max_actions, cuts=set(run) - planned)
        inner = [turn for group in groups for turn in group[1:]] if stepwise else []
        regrouped.append(
            [*_rewrite(groups), *(Chunk(turn.prompt, turn.tools, turn.reply, True) for turn in inner)]
        )
    return regrouped


def _planned(turns: Sequence[Turn]) -> set[Turn]:
    """The turns that do what nearly all do after the same two actions."""
    shapes: dict[Turn | None, str] = {None: "", **{turn: _shape(turn) for turn in turns}}
    comparable: dict[tuple[str | None, str | None], list[Turn]] = defaultdict(list)
    for turn in turns:
        if last := turn.previous:
            comparable[shapes.get(last.previous), shapes.get(last)].append(turn)
    planned = set()
    for group in comparable.values():
        counts = Counter(shapes[turn] for turn in group)
        planned |= {turn for turn in group if counts[shapes[turn]] >= AGREEMENT * len(group)}
    return planned


def _shape(turn: Turn) -> str:
    """What was decided, without the values that were merely copied: tools, choices and commands' verbs."""
    schemas = {tool.get("function", {}).get("name"): tool for tool in turn.tools}
    decided: list[object] = []
    for call in turn.calls:
        decided.append(call.name)
        for source in trace(call.arguments, turn.prompt, schemas.get(call.name)):
            if source.kind == "constant":
                decided.append([source.path, source.value])
            elif source.kind == "composed":
                decided.append([source.path, str(source.value).split()[0]])
    return json.dumps(decided)


def _rewrite(groups: Sequence[Sequence[Turn]]) -> Iterator[Chunk]:
    ended: dict[Turn | None, tuple[Sequence[Turn], list[Message]]] = {}
    for group in groups:
        first, prompt = group[0], group[0].prompt
        if first.previous in ended:
            earlier, rewritten = ended[first.previous]
            logged = earlier[0].prompt
            # A prompt that was trimmed or summarised since then is kept as the model saw it.
            if prompt[: len(logged)] == logged:
                since = [*merged(earlier), *first.heard] if len(earlier) > 1 else prompt[len(logged) :]
                prompt = [*rewritten, *since]
        ended[group[-1]] = (group, prompt)
        yield Chunk(prompt, first.tools, merged(group)[0] if len(group) > 1 else first.reply)
