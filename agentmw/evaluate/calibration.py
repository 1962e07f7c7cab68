"""Choose, on held-out logs, how sure a small policy must be to take a turn."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel

from agentmw.errors import AgentmwError
from agentmw.evaluate.logged import ReferenceRuns, turns_of
from agentmw.gate import novelty
from agentmw.gate.proposal import agree, propose, small_policy
from agentmw.gate.rule import GateRule
from agentmw.gate.threshold import RISK, choose_threshold, tasks_needed
from agentmw.logs.turns import Turn
from agentmw.models.folders import read_record
from agentmw.releases.registry import Pointer, is_copy
from agentmw.runs import Store

logger = logging.getLogger(__name__)

CURVE = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
"""Thresholds that the summary shows, beside the chosen one."""


class Trial(NamedTuple):
    """The policy's answer to one logged turn."""

    confidence: float
    """0 where it could not have acted at any threshold."""
    agreed: bool
    words: set[int]
    lacks_schemas: bool
    """The logged model called a tool, but the logs do not show the tools that it was offered."""


Trials = Mapping[str, Sequence[Trial]]
"""By task."""


def calibrate(
    adapter: str | os.PathLike[str],
    store: str | os.PathLike[str],
    *,
    error: float = 0.05,
    reserved: Sequence[str] = (),
    unseen: bool = False,
    load: Callable[[str], BaseChatModel] = small_policy,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Write gate.json into the adapter's folder, and return its summary.

    With 95% confidence, the policy then departs from the logged model in at most a share `error` of new
    tasks that are drawn like the held-out ones.

    Args:
        adapter: A trained policy's folder.
        store: Logged runs: a SQLite file or a database URL.
        error: The share of tasks in which the policy may depart from the logged model.
        reserved: Tools that the policy may never call, by name or wildcard.
        unseen: No task of `store` was trained on, so all of them are held out.
        load: Gives the chat model for the folder.
        progress: Is told how many of how many tasks are done.
    """
    folder, reserved = Path(adapter), [reserved] if isinstance(reserved, str) else list(reserved)
    _check(folder, error)
    with Store(store, create=False) as opened:
        reference = ReferenceRuns(opened)
        runs = reference.by_task(reference.held_out(str(folder), unseen))
        tasks, every = list(runs), reference.by_task(set(reference.ids))
        _warn_of_idle_patterns(reserved, turns_of(opened, [id for task in tasks for id in runs[task]]))
        model, trials = load(str(folder)), {}
        for task in tasks:
            trials[task] = [_try(model, turn, reserved) for turn in turns_of(opened, runs[task])]
            if progress:
                progress(len(trials), len(tasks))
        known, allowed = novelty.fit(
            {task: _words(opened, ids) for task, ids in every.items()},
            {task: [trial.words for trial in own] for task, own in trials.items()},
        )
    surest_errors = [max(0.0 if t.agreed else t.confidence for t in own) for own in trials.values()]
    threshold = choose_threshold(surest_errors, error)
    if threshold is not None and (_lacking_schemas(trials) or not _outcome(trials, threshold)["taken"]):
        threshold = None
    summary = {
        "error": error,
        "confidence": 1 - RISK,
        "tasks": len(trials),
        "turns": sum(map(len, trials.values())),
        **_outcome(trials, 1.0 if threshold is None else threshold),
        "threshold": threshold,
        "closed": _why_closed(str(folder), trials, error) if threshold is None else None,
        "curve": [_outcome(trials, level) for level in CURVE],
    }
    version = read_record(str(folder)).get("version")
    GateRule(
        version=version,
        threshold=threshold,
        reserved=reserved,
        novelty=allowed,
        words=known,
        tasks=tasks,
        summary=summary,
    ).save(folder)
    return summary


def _check(folder: Path, error: float) -> None:
    if not 0 < error < 1:
        raise AgentmwError(f"The error rate must be above 0 and below 1, but is {error!r}. Try 0.05.")
    if not folder.is_dir():
        raise AgentmwError(f"There is no folder {folder}. Name one that `agentmw train` wrote.")
    if Pointer.at(folder) or is_copy(folder):
        raise AgentmwError("A pointer's releases never change. Calibrate the adapter itself, and promote it.")
    if not os.access(folder, os.W_OK):
        raise AgentmwError(f"Cannot write in {folder}. Calibrate a copy.")


def _warn_of_idle_patterns(reserved: Sequence[str], turns: Iterable[Turn]) -> None:
    tools: set[str] = set()
    for turn in turns if reserved else ():
        tools.update(tool.get("function", {}).get("name", "") for tool in turn.tools)
        tools.update(call.name for call in turn.calls)
    for pattern in reserved:
        if not any(fnmatchcase(tool, pattern) for tool in tools):
            logger.warning("The reserved %r matches none of the logged tools: %s.", pattern, sorted(tools))


def _try(model: BaseChatModel, turn: Turn, reserved: Sequence[str]) -> Trial:
    proposal = propose(model, turn.prompt, turn.tools, CURVE[0])
    confidence = proposal.confidence if proposal.usable and not proposal.calls_any(reserved) else 0.0
    lacks_schemas = bool(turn.reply.get("tool_calls")) and not turn.tools
    return Trial(confidence, agree(proposal.reply, turn.reply), novelty.words_of(turn.prompt), lacks_schemas)


def _lacking_schemas(trials: Trials) -> int:
    return sum(any(trial.lacks_schemas for trial in own) for own in trials.values())


def _words(store: Store, runs: Sequence[str]) -> set[int]:
    # A run's prompts repeat each other's messages.
    told = {repr(m["content"]): m for turn in turns_of(store, runs) for m in turn.prompt}
    return novelty.words_of(told.values())


def _outcome(trials: Trials, threshold: float) -> dict[str, Any]:
    taken = [[trial.agreed for trial in own if trial.confidence > threshold] for own in trials.values()]
    agreed = [each for own in taken for each in own]
    return {
        "threshold": threshold,
        "taken": len(agreed) / sum(map(len, trials.values())),
        "agreement": fmean(agreed) if agreed else None,
        "tasks_with_error": fmean(not all(own) for own in taken),
    }


def _why_closed(adapter: str, trials: Trials, error: float) -> str:
    if lacking := _lacking_schemas(trials):
        return (
            f"The logs of {lacking} held-out tasks have no tool schemas. A live prompt has them, so a bound "
            "from these logs would not hold there. Calibrate on a store of runs from the Recorder."
        )
    if len(trials) < (needed := tasks_needed(error)):
        return (
            f"An error rate of {error:g} needs at least {needed} held-out tasks, and there are "
            f"{len(trials)}. Record more, or raise `error`."
        )
    chunked = read_record(adapter).get("settings", {}).get("max_actions", 1) != 1
    hint = " A chunk never matches a logged single action: train with `max_actions=1`." if chunked else ""
    return f"No threshold takes a turn within an error rate of {error:g}. Train more, or raise `error`.{hint}"
