"""A conversation as the page shows it: a row of the list, and the detail behind that row."""

from collections.abc import Sequence
from typing import Any

from agentmw.gate.standin import is_model_call
from agentmw.logs.analysis import duration
from agentmw.logs.filters import metadata_of, tags_of
from agentmw.logs.threads import joined
from agentmw.report.branches import branches, is_rollout
from agentmw.report.dialogue import dialogue
from agentmw.report.text import said, shown
from agentmw.report.trees import action_trees, attempt_trees
from agentmw.runs.record import MISREAD, Run, Step, is_cut
from agentmw.train.rollouts.options import METADATA

_MARKS = {
    "probability": "search",
    "candidates": "search",
    "branching": "decisions",
    "gate": "gate",
    MISREAD: "misread",
}
_LABEL = 200


def row(runs: Sequence[Run], dollars: float) -> dict[str, Any]:
    whole = joined(runs)
    models = [step for step in whole.steps if step.kind == "model" and step.origin != "synthetic"]
    asked = list(filter(is_model_call, models))
    actions = [step for step in whole.steps if step.kind == "tool" and step.committed]
    failed = [step for step in actions if step.error is not None]
    counts = [n for step in asked for n in (step.cost.input_tokens, step.cost.output_tokens) if n is not None]
    marks = {mark for step in whole.steps for key, mark in _MARKS.items() if key in step.meta}
    marks.update("attempts" for step in whole.steps if step.kind == "attempt")
    marks.update("branches" for step in whole.steps if step.offset is not None)
    labels = metadata_of(whole)
    if is_rollout(whole):  # These options are the same in a whole job.
        labels = {key: value for key, value in labels.items() if not key.startswith(f"{METADATA}.")}
    return {
        "ids": [shown(run.id) for run in runs],
        "task": shown(whole.task, _LABEL),
        "thread": shown(whole.thread, _LABEL),
        "request": next(filter(None, map(_request, models)), ""),
        "started": whole.started_at,
        "status": shown(whole.meta.get("status"), 40),
        "cut": is_cut(whole),
        "rollout": is_rollout(whole),
        "rewards": whole.rewards,
        "dollars": dollars if asked and not is_rollout(whole) else None,
        "rounds": sum(step.committed for step in asked),
        "actions": len(actions),
        "failures": len(failed),
        "tokens": sum(counts) if counts else None,
        "seconds": duration(*runs),
        "policy": ", ".join(sorted({shown(step.policy, 40) for step in whole.steps if step.policy})),
        "has": sorted(marks),
        "tools": sorted({shown(step.name) for step in actions}),
        "failing": sorted({shown(step.name) for step in failed}),
        "tags": [shown(tag, _LABEL) for tag in tags_of(whole)],
        "metadata": [[shown(key), shown(value, _LABEL)] for key, value in labels.items()],
    }


def detail(runs: Sequence[Run]) -> dict[str, Any]:
    searches = [tree for run in runs for tree in attempt_trees(run.steps)]
    causes = (step.meta[MISREAD] for run in runs for step in run.steps if MISREAD in step.meta)
    return {
        "misread": shown(next(causes, None), _LABEL),
        "errors": [shown(error) for run in runs if (error := run.meta.get("error"))],
        **dialogue(runs),
        "trees": [*action_trees(joined(runs).steps), *searches],
        "rollout": _rollout(runs[0]) if is_rollout(runs[0]) else None,
    }


def _rollout(run: Run) -> dict[str, Any]:
    task = run.meta.get("task")
    return {
        "ending": shown(run.meta["ending"], 40),
        "task": [[shown(key), shown(value)] for key, value in task.items()] if isinstance(task, dict) else [],
        "branches": list(branches(run)),
    }


def _request(step: Step) -> str:
    """The last thing that the user said before a model call."""
    messages = step.input.get("messages") if isinstance(step.input, dict) else None
    told = (
        each for each in reversed(messages or ()) if isinstance(each, dict) and each.get("role") == "user"
    )
    return shown(" ".join(said(next(told, {})).split()), _LABEL)
