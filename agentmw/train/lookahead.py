"""Learn from logged runs which read-only calls the model is about to make."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.files import local_path
from agentmw.logs.filters import NONE_CHOSEN, Filter
from agentmw.logs.replay.costs import Costing
from agentmw.logs.replay.playback import ASSUMPTIONS, Stage
from agentmw.logs.replay.prices import Price
from agentmw.logs.replay.savings import savings
from agentmw.logs.replay.transcripts import Logs
from agentmw.logs.split import held_out_tasks
from agentmw.lookahead.learning import Learned, learn
from agentmw.lookahead.policy import Rules
from agentmw.lookahead.read_only import named, suggested
from agentmw.releases.copies import digest_of
from agentmw.runs import Store
from agentmw.train.output import claim

MAX_CONVERSATIONS = 3000


def train_lookahead(
    store: Store | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    read_only: Sequence[str] = (),
    hold_out: float = 0.1,
    where: Filter | None = None,
    min_needed: float = 0.8,
    price: Price | None = None,
    confirm: Callable[[list[str]], bool] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Write a policy for `LookaheadMiddleware`. Returns what it learned and saves, as plain JSON.

    Args:
        store: Recorded or imported runs. The latest 3,000 conversations are read.
        out: A new folder.
        read_only: The tools that are safe to call unasked, by name or wildcard, such as "get_*".
        hold_out: The share of tasks that is left untouched, for `compare`.
        where: A `Filter` that chooses the logged conversations, such as those since last week.
        min_needed: The least share of look-ups that the model must have wanted.
        price: A model's name, or dollars for a million input, cached input and output tokens.
            By default, the listed price of each logged model.
        confirm: Without `read_only`, is asked whether the tools that look read-only are so.
        progress: Is told how many of how many stages are done.
    """
    if not 0 <= min_needed < 1:
        raise AgentmwError(f"min_needed must be at least 0 and below 1, but is {min_needed!r}. Try 0.8.")
    claim(folder := local_path(out, "out"))
    logs = _read(store, where)
    stage = Stage(logs, Costing(logs, price), _read_only(read_only, logs, confirm))
    held = set(held_out_tasks((transcript.task for transcript in logs.transcripts), hold_out))
    transcripts = [transcript for transcript in logs.transcripts if transcript.task not in held]
    learned = learn(transcripts, stage, min_needed, progress)
    policy = learned.policy
    policy.save(folder)
    return {
        "out": os.fspath(folder),
        "version": digest_of(folder),
        "conversations": len({transcript.thread for transcript in transcripts}),
        "tasks": len(policy.trained_on),
        "held_out_tasks": len(held),
        "read_only": sorted(stage.read_only),
        "tools": _readable(policy.rules),
        "signals": [{"feature": feature, "share": share} for feature, share in learned.signals],
        "threshold": policy.threshold,
        "savings": savings(learned.judged, learned.baseline, learned.bills),
        "curve": learned.curve(),
        "notes": [*_notes(learned, logs, min_needed), *stage.costing.notes],
        "assumptions": ASSUMPTIONS,
    }


def _read(store: Store | str | os.PathLike[str], where: Filter | None) -> Logs:
    if not isinstance(store, Store):
        with Store(store, create=False) as opened:
            return _read(opened, where)
    logs = Logs(store.runs(), MAX_CONVERSATIONS, where)
    if where and not logs.threads:
        raise AgentmwError(NONE_CHOSEN)
    logs.require_calls(store.name)
    return logs


def _read_only(
    patterns: Sequence[str], logs: Logs, confirm: Callable[[list[str]], bool] | None
) -> frozenset[str]:
    if patterns:
        return named(patterns, logs.tools)
    likely = suggested(logs.tools)
    if likely and confirm and confirm(likely):
        return frozenset(likely)
    raise AgentmwError(
        "Which tools are read-only? Look-ahead calls them unasked, so name each one with `read_only`. "
        f"By their names, these may be: {', '.join(likely) or 'none'}. "
        f"The others are: {', '.join(sorted(logs.tools - set(likely))) or 'none'}."
    )


def _readable(rules: Rules) -> dict[str, Any]:
    return {
        tool: {
            "calls": recipe.calls,
            "only_after": rules.after[tool],
            "arguments": {
                name: [str(source) for source, _ in found] for name, found in recipe.sources.items()
            },
        }
        for tool, recipe in rules.recipes.items()
    }


def _notes(learned: Learned, logs: Logs, min_needed: float) -> list[str]:
    notes, rules = [], learned.policy.rules
    if learned.policy.threshold is None:
        notes.append(
            f"Nothing is worth looking up ahead: no threshold saves money with {min_needed:.0%} of its "
            "look-ups needed. This policy leaves every turn to the model."
        )
    if unlearned := sorted(rules.read_only.intersection(logs.called) - rules.recipes.keys()):
        notes.append(f"Not learned, as calls are rare or arguments are not copied: {', '.join(unlearned)}.")
    if unlisted := sorted(rules.recipes.keys() - logs.schemas.keys()):
        notes.append(
            f"The logs have no tool schemas for {', '.join(unlisted)}, so their arguments were learned from "
            "the calls alone. Each look-up is still checked against the running agent's schema."
        )
    if logs.assisted:
        notes.append(
            f"{logs.assisted:,} conversations were left out, because look-ahead or a gate could act in them."
        )
    return notes
