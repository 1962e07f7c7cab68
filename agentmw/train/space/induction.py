"""From runs to skills, and from skills to the boundaries of runs."""

import logging
from collections.abc import Sequence
from itertools import accumulate

from langchain_core.language_models import BaseChatModel

from agentmw.chunks.skills import Library, Trace, segment
from agentmw.chunks.skills.usage import PREFIX
from agentmw.envs.protocol import Action
from agentmw.gate.standin import is_lookup
from agentmw.logs.boundaries import Groups, observation
from agentmw.logs.turns import Turn
from agentmw.messages import text_of

logger = logging.getLogger(__name__)

MINED, WRITTEN = 500, 16
"""The most runs in one induction. A model is called once for each."""


def induce(library: Library, traces: Sequence[Trace], model: BaseChatModel | None) -> int:
    """How many new skills failed validation."""
    traces = spread([trace for trace in traces if trace.steps], WRITTEN if model else MINED)
    refusals = library.induce(traces, model)
    invalid = [refusal for refusal in refusals if refusal.stage not in ("duplicate", "cap")]
    for refusal in invalid:
        logger.log(logging.WARNING if model else logging.DEBUG, "The skill %r failed (%s): %r", *refusal)
    return len(invalid)


def spread(traces: Sequence[Trace], most: int) -> list[Trace]:
    """At most so many, taken evenly from all that there are."""
    most = min(len(traces), most)
    return [traces[n * len(traces) // most] for n in range(most)]


def trace_of(groups: Groups, category: str = "") -> Trace:
    chunks = [steps for group in groups if (steps := [step for turn in group for step in _steps(turn)])]
    first = groups[0][0]
    task = "\n".join(text_of(message["content"]) for message in first.prompt if message["role"] == "user")
    starts = [*accumulate(map(len, chunks), initial=0)][:-1]
    return Trace(task, category, [step for chunk in chunks for step in chunk], starts, first.tools)


def skill_cuts(library: Library, run: Sequence[Turn]) -> set[Turn]:
    """The turns at which a subskill starts. A run in which no skill replays has none."""
    turn_of_step = [turn for turn in run for _ in _steps(turn)]
    return {turn_of_step[start] for start in segment(library, trace_of([run])) or ()}


def _steps(turn: Turn) -> list[tuple[Action, str]]:
    """The model's own actions that succeeded. Calls of skills, and look-ups made ahead of it, are not."""
    return [
        (Action(call.name, call.arguments), observation(call))
        for call in turn.calls
        if isinstance(call.arguments, dict) and not call.failed
        if not call.name.startswith(PREFIX) and not is_lookup(call.id)
    ]
