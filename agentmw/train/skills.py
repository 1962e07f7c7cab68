"""A skill library from a store's runs, for an agent whose model is not trained."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from agentmw.chunks.skills import Library
from agentmw.chunks.skills.library import FILE
from agentmw.chunks.skills.retrieval import for_agents
from agentmw.errors import AgentmwError, require_positive
from agentmw.files import local_path
from agentmw.logs.boundaries import Groups, find_chunks
from agentmw.logs.filters import Filter
from agentmw.logs.threads import by_conversation
from agentmw.logs.turns import Turn
from agentmw.lookahead.read_only import named
from agentmw.runs import Store
from agentmw.train.selection import select
from agentmw.train.space.induction import MINED, WRITTEN, spread, trace_of

MAX_ACTIONS = 6


def induce_skills(
    store: str | os.PathLike[str],
    out: Path,
    *,
    model: BaseChatModel | None = None,
    read_only: Sequence[str] = (),
    reward: str | None = None,
    imitate_all: bool = False,
    hold_out: float = 0.0,
    where: Filter | None = None,
    examples: int | None = None,
) -> dict[str, Any]:
    """Write a new library to `out`, and say what was found and what was refused.

    Args:
        store: Logged runs: a SQLite file or a database URL.
        out: A new file for the library.
        model: A chat model to write the skills: provider:model, NAME@URL, a Hugging Face name or a folder.
            It is sent parts of the logs. Without one, skills are mined.
        read_only: Tools that a skill may call where a run did not, by name or wildcard.
        reward: The name of the reward to learn from. By default "reward", or the only one.
        imitate_all: Learn from every logged run, whatever its reward.
        hold_out: The share of tasks that is left untouched. They are those that the other trainers leave.
        where: A `Filter` that chooses the logged conversations, such as those since last week.
        examples: Stretches of runs to learn from: 500, or 16 with a model, which is asked for each. All are
            checked against.
    """
    require_positive(examples=examples)
    if local_path(out, "out").is_file() or (out / FILE).exists():
        raise AgentmwError(f"{out} already holds a library. Name a new `out`, or remove it.")
    with Store(store, create=False) as opened:
        unrewarded = not reward and not any(run.rewards for run in by_conversation(opened, where))
        runs = select(opened, reward, imitate_all or unrewarded, hold_out, where).runs
    traces = [trace for trace in map(trace_of, stretches(runs)) if trace.steps]
    several = [trace for trace in traces if len(trace.steps) > 1]
    if not several:
        raise AgentmwError(
            f"In {opened.name}, no successful run makes two tool calls between one message of the user and "
            "the next, so there is no routine to learn. Record or import runs that do."
        )
    named(read_only, {action.tool for trace in traces for action, _ in trace.steps})
    chosen = spread(several, examples or (WRITTEN if model else MINED))
    shown = set(map(id, chosen))
    library = Library()
    others = [trace for trace in traces if id(trace) not in shown]
    refusals = library.induce(chosen, model, read_only=read_only, others=others)
    library.save(out)
    return {
        "library": str(out),
        "runs": len(runs),
        "stretches": len(traces),
        "examples": len(chosen),
        "skills": len(library.skills),
        "offered": [
            {"name": skill.name, "description": skill.description, "support": skill.support}
            for skill in for_agents(library.skills)
        ],
        "refused": [r._asdict() for r in refusals if r.stage not in ("duplicate", "cap")],
    }


def stretches(runs: Sequence[Sequence[Turn]]) -> Iterator[Groups]:
    """The runs' chunks, cut wherever the user spoke. A skill that spanned a cut would skip a confirmation."""
    for first, *rest in find_chunks(runs, MAX_ACTIONS):
        stretch = [first]
        for group in rest:
            if group[0].heard or group[0].previous is not stretch[-1][-1]:
                yield stretch
                stretch = []
            stretch.append(group)
        yield stretch
