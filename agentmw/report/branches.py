"""A rollout's branches, each as a conversation from the reply in which it was cut."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from agentmw.report.dialogue import dialogue
from agentmw.report.text import shown
from agentmw.runs.record import Run, Step


def is_rollout(run: Run) -> bool:
    return "ending" in run.meta


def branches(run: Run) -> Iterator[dict[str, Any]]:
    replies = [step.id for step in run.steps if step.kind == "model" and step.committed and step.tokens]
    for steps in _paths(run):
        first, last = steps[0], steps[-1]
        if first.parent not in replies:
            continue
        round = replies.index(first.parent) + 1
        own = [replace(step, committed=True, parent=None if step is first else step.parent) for step in steps]
        entries = list(dropwhile(lambda entry: "number" not in entry, dialogue([Run(steps=own)])["entries"]))
        for entry in entries:
            if "number" in entry:
                entry["number"] += round - 1
        outcome = {"reward": last.meta.get("reward"), "failure": shown(last.meta.get("failure"))}
        yield {"round": round, "token": first.offset, **outcome, "entries": entries}


def _paths(run: Run) -> list[list[Step]]:
    """The first step of a branch has an offset, and each later one continues the one before."""
    paths: list[list[Step]] = []
    for step in run.steps:
        if step.kind == "model" and step.offset is not None and not step.committed:
            paths.append([step])
        elif paths and step.parent == paths[-1][-1].id:
            paths[-1].append(step)
    return paths
