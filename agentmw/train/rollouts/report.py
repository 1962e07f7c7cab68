"""What a step measures about itself, and what the steps say together."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from agentmw.train.rollouts.faults import OF_BRANCHES, OF_ROLLOUTS
from agentmw.train.rollouts.record import SUCCESS, Rollout
from agentmw.train.rollouts.tasks import Tasks

logger = logging.getLogger(__name__)

Rows = Sequence[dict[str, float]]

TOLERATED = 0.05
"""The share of a job's rollouts or branches that may be lost without a warning at its end."""
SUCCESS_UNKNOWN = "success_unknown"
"""A metric of the steps that have no success. It also voids that of the job's other steps."""
_SUCCESSES = ("starting_success", "held_out_success")


class Report:
    """The metrics of one step: counts, seconds in each phase, and means."""

    def __init__(self, phases: Sequence[str] = (), counts: Sequence[str] = ()) -> None:
        self.totals: Counter[str] = Counter(dict.fromkeys(counts, 0))
        self.values: dict[str, list[float]] = defaultdict(list)
        self._seconds = dict.fromkeys(phases, 0.0)

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - start

    def count(self, rollouts: Sequence[Rollout], kept_tokens: int = 0) -> None:
        tokens = sum(len(turn.reply) for rollout in rollouts for turn in rollout.turns) - kept_tokens
        cut_off = sum(rollout.ending == "context" for rollout in rollouts)
        self.totals.update(rollouts=len(rollouts), generated_tokens=tokens, out_of_context=cut_off)
        drawn = (turn for each in rollouts for turn in each.turns[each.cut.turn if each.cut else 0 :])
        self.totals.update(replies_cut_short=sum(turn.cut_short for turn in drawn))

    def count_faults(self, counts: Mapping[str, int], prefix: str = "") -> None:
        """An evaluation has a `prefix`, and no branches."""
        for kind in OF_ROLLOUTS if prefix else (*OF_ROLLOUTS, *OF_BRANCHES):
            self.totals[prefix + kind] = counts.get(kind, 0)

    def judge(self, rollouts: Sequence[Rollout], prefix: str = "") -> None:
        self.values[f"{prefix}reward"] += [rollout.reward for rollout in rollouts]
        self.values[f"{prefix}success"] += [each.won for each in rollouts if not each.success_unknown]
        self.values[SUCCESS_UNKNOWN] += [True for each in rollouts if each.success_unknown]
        self.values[f"{prefix}rounds"] += [len(rollout.turns) for rollout in rollouts]
        self.values[f"{prefix}chunk"] += [len(turn.acted) for rollout in rollouts for turn in rollout.turns]
        for rollout in rollouts:
            for name in sorted(rollout.rewards.keys() - {"reward", SUCCESS}):
                self.values[f"{prefix}rewards/{name}"].append(rollout.rewards[name])

    def add(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self.values[name].append(value)

    def metrics(self) -> dict[str, float]:
        means = {name: fmean(values) for name, values in self.values.items() if values}
        return {**means, **self.totals, **{f"{phase}_seconds": s for phase, s in self._seconds.items()}}


def warn_of_failure(rows: Rows, tasks: Tasks) -> None:
    """A job that learned nothing, or lost what it had learned, still writes its output."""
    taught = any(row.get("with_advantage") for row in rows)
    if lost := _losses(rows):
        logger.warning("%s%s", " ".join(lost), "" if taught else " What was left taught nothing.")
    elif {row.get("forked") for row in rows} == {0}:
        logger.warning(
            "No token was both uncertain and influential enough to fork at, so the rollouts taught nothing. "
            "Raise the temperature."
        )
    elif not taught:
        cut = _total(rows, "replies_cut_short")
        logger.warning(
            "The rollouts of each task all had the same reward, so they taught nothing. Start from logged "
            "runs in a store, or use easier tasks or the reward 'score'.%s",
            f" {cut} replies were cut short, so a higher max_tokens may help." if cut else "",
        )
    played = [row[key] for row in rows for key in _SUCCESSES if key in row] if _knows_success(rows) else []
    # sqrt(0.5 / n) bounds the standard error of a difference between two shares of n tasks.
    if played and max(played) - played[-1] > 3 * math.sqrt(0.5 / len(tasks.held_out)):
        logger.warning(
            "Held-out success fell from %.0f%% to %.0f%%, and the output holds the last weights. "
            "Train again with a lower learning rate.",
            100 * max(played),
            100 * played[-1],
        )


def _knows_success(rows: Rows) -> bool:
    return not any(SUCCESS_UNKNOWN in row for row in rows)


def _losses(rows: Rows) -> list[str]:
    """What was dropped or failed often enough to matter. The first of each cause had a warning of its own."""
    branches, dropped, diverged = (_total(rows, name) for name in ("branches", *OF_BRANCHES))
    rollouts, scored, left_out = (
        _total(rows, n) for n in ("rollouts", "scored_failures", "dropped_rollouts")
    )
    found = []
    if dropped > TOLERATED * branches:
        found.append(
            f"{dropped} of {branches} branches were dropped: {diverged} as their replay differed from the "
            f"record, and {dropped - diverged} as the graph or its reward failed."
        )
    if scored + left_out > TOLERATED * rollouts:
        found.append(
            f"The graph or its reward failed in {scored + left_out} of {rollouts} rollouts: {left_out} were "
            f"dropped, and {scored} got the `failure_reward`."
        )
    return found


def summarize(rows: Rows, tasks: Tasks, totals: Sequence[str]) -> dict[str, Any]:
    named = sorted({name.partition("rewards/")[2] for row in rows for name in row} - {""})
    measures = ["success", "reward", *(f"rewards/{name}" for name in named), "rounds"]
    # If all of the last evaluation was dropped, an earlier one must not stand in for it.
    ends = {"starting_": rows[0], "held_out_": rows[-1]}
    judged = {
        when + what: row[when + what] for what in measures for when, row in ends.items() if when + what in row
    }
    unjudged = latest(rows, "starting_dropped_rollouts", "held_out_dropped_rollouts")
    branching = ("branches", *OF_BRANCHES) if "branches" in totals else ()
    counts = ["rollouts", "out_of_context", "replies_cut_short", *OF_ROLLOUTS, *branching, *totals]
    return {
        "tasks": len(tasks.train),
        "held_out_tasks": len(tasks.held_out),
        **trend(rows, "reward"),
        **judged,
        **({} if _knows_success(rows) else dict.fromkeys(_SUCCESSES)),
        **{name: round(count) for name, count in unjudged.items()},
        **{name: _total(rows, name) for name in counts},
    }


def trend(rows: Rows, name: str) -> dict[str, float]:
    """The number of steps, and a metric's mean over their first and last tenths."""
    values = [row[name] for row in rows if name in row]  # A step's rollouts may all have been dropped.
    tenth = max(1, len(values) // 10)
    ends = {f"first_{name}": fmean(values[:tenth]), f"last_{name}": fmean(values[-tenth:])} if values else {}
    return {"steps": len(rows), **ends}


def _total(rows: Rows, name: str) -> int:
    """A checkpoint of an earlier release may lack the count."""
    return round(sum(row.get(name, 0) for row in rows))


def latest(rows: Rows, *names: str) -> dict[str, float]:
    """The last value of each metric that some step has."""
    return {name: row[name] for name in names for row in rows if name in row}
