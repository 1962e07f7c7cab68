"""What goes into a report. Of all but the latest conversations, only compressed details stay in memory."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from agentmw.errors import AgentmwError
from agentmw.evaluate.comparison import Comparison, Side
from agentmw.evaluate.levers import SavingsEstimate
from agentmw.explore.policy import Policy
from agentmw.files import local_path, replace_file
from agentmw.gate.rule import FILE, GateRule
from agentmw.logs.analysis import Tally, figures
from agentmw.logs.filters import NONE_CHOSEN, Filter
from agentmw.logs.replay.prices import Price
from agentmw.models.folders import read_record
from agentmw.releases.location import is_remote, short_name
from agentmw.releases.registry import Pointer, followed
from agentmw.report.page import is_page, packed, page
from agentmw.report.runs import detail, row
from agentmw.report.searches import Searches
from agentmw.report.text import shown
from agentmw.runs import Run, Store
from agentmw.train.engine.metrics import LINES
from agentmw.train.rollouts.record import SUCCESS

BLOCK = 50
"""The page unpacks the details of this many conversations at a time."""

Name = str | os.PathLike[str]


def write_report(
    store: Name | Sequence[Name],
    out: Name,
    *,
    adapters: Sequence[Name] = (),
    comparisons: Sequence[Name] = (),
    policies: Sequence[Name] = (),
    reward: str | None = None,
    read_only: Sequence[str] = (),
    price: Price | None = None,
    where: Filter | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Write one HTML file that works offline.

    Args:
        store: A store, or several, in which a run counts once. With none, the file holds only the rest.
        out: The file. It replaces an earlier report, and no other file.
        adapters: Trained folders or pointers, for their training and calibration curves.
        comparisons: Files that `compare` wrote.
        policies: Exploration policies to judge beside the built-in ones.
        reward: The reward that decides success. By default "reward", or else the only one. For a trainer's
            rollouts, "success".
        read_only: Tools that are safe to call unasked, by name or wildcard, for what each lever would save.
        price: A model's name, or dollars for a million input, cached input and output tokens, as 2,0.5,8.
        where: Only the conversations that it chooses.
        progress: Called with the runs done and their total.
    """
    path = local_path(out, "out")
    if path.exists() and not is_page(path):
        raise AgentmwError(f"{path} exists and is not a report. Name another file.")
    contents = {
        "adapters": [_adapter(name) for name in _listed(adapters)],
        "comparisons": [_comparison(name) for name in _listed(comparisons)],
    }
    explorers = [Policy.load(os.fspath(name)) for name in _listed(policies)]
    with ExitStack() as stack:
        stores = [stack.enter_context(Store(name, create=False)) for name in _listed(store)]
        estimate = SavingsEstimate(stores, read_only, price, where)
        seen, total = _Collected(estimate), sum(map(len, stores))
        for thread in estimate.threads():
            seen.add(thread)
            if progress:
                progress(seen.tally.counts["runs"], total)
    if where and stores and not seen.rows:
        raise AgentmwError(NONE_CHOSEN)
    if progress and seen.tally.counts["runs"] < total:
        progress(total, total)
    summary = {
        "title": ", ".join(each.name if "://" in each.name else Path(each.name).name for each in stores),
        "written": time.time(),
        "chosen": where and _described(where),
        **seen.summary(reward, explorers),
        **contents,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    charts = any(contents.values()) or any("attempts" in each["has"] for each in seen.rows)
    replace_file(path, page(summary, seen.blocks(), charts=charts))
    counts = {key: seen.tally.counts[key] for key in ("runs", "conversations")}
    return {"out": os.fspath(path), **counts, "bytes": path.stat().st_size}


class _Collected:
    def __init__(self, estimate: SavingsEstimate) -> None:
        self.rows: list[dict[str, Any]] = []
        self.tally = Tally()
        self._estimate, self._searches = estimate, Searches()
        self._gate: Counter[tuple[str, bool, bool | None]] = Counter()
        """Turns by the decision, whether it was in shadow, and whether the agent's model agreed."""
        self._blocks: list[str] = []
        self._details: list[dict[str, Any]] = []

    def add(self, thread: Sequence[Run]) -> None:
        self.tally.add(thread)
        self._searches.add(thread)
        self.rows.append(row(thread, self._estimate.spending.add(thread).dollars))
        notes = (step.meta["gate"] for run in thread for step in run.steps if "gate" in step.meta)
        self._gate.update((note["decision"], note["shadow"], note.get("agreed")) for note in notes)
        self._details.append(detail(thread))
        if len(self._details) == BLOCK:
            self._blocks.append(packed(self._details))
            self._details = []

    def blocks(self) -> list[str]:
        return [*self._blocks, packed(self._details)]

    def summary(self, reward: str | None, policies: Sequence[Policy]) -> dict[str, Any]:
        overview = self._overview(reward) if self.rows else None
        return {
            "overview": overview,
            "money": overview and self._estimate.figures(overview["reward"]),
            "runs": self.rows,
            "block": BLOCK,
            "tools": self.tally.calls.most_common(10),
            "gate": [[*key, count] for key, count in self._gate.items()],
            "searches": self._searches.figures(policies),
        }

    def _overview(self, reward: str | None) -> dict[str, Any]:
        """A trainer's rollouts store their own success, unless their reward is on a scale such as 1 to 5."""
        if reward is not None or not all(row["rollout"] for row in self.rows):
            return figures(self.tally, reward)
        if any(SUCCESS not in row["rewards"] and row["rewards"].get("reward", 0) > 1 for row in self.rows):
            return figures(self.tally, None) | dict.fromkeys(["reward", "success", "successes"])
        return figures(self.tally, SUCCESS if SUCCESS in self.tally.rewards else None)


def _described(where: Filter) -> dict[str, Any]:
    labels = [*(f"{key}={shown(value)}" for key, value in where.metadata.items()), *map(shown, where.tags)]
    return {"since": where.since, "until": where.until, "labels": labels}


def _comparison(name: Name) -> dict[str, Any]:
    comparison = Comparison.load(name)
    return {**comparison.model_dump(mode="json"), "since": _since(comparison.candidate)}


def _since(candidate: Side) -> Literal["changed", "gone"] | None:
    """What has become of a candidate since it was compared. Of a served model there is no telling."""
    if candidate.digest is None or is_remote(candidate.name):  # A report connects to no address in a file.
        return None
    try:
        digest = Side.of(candidate.name if Pointer.at(candidate.name) else candidate.path).digest
    except (AgentmwError, OSError):
        return "changed"
    return None if digest == candidate.digest else "changed" if digest else "gone"


def _adapter(name: Name) -> dict[str, Any]:
    """A job that is still running has its metrics, and no record yet."""
    folder = Path(followed(name))
    try:
        lines = (folder / LINES).read_text(encoding="utf-8").split("\n")[:-1]
        metrics = [dict(json.loads(line)) for line in lines]
    except (OSError, ValueError, TypeError):
        raise AgentmwError(
            f"Cannot read {folder / LINES}. Name a folder that `agentmw train` wrote."
        ) from None
    record = read_record(str(folder))
    return {
        "name": short_name(os.fspath(name)) if is_remote(name) else Path(name).absolute().name,
        **{key: record.get(key) for key in ("version", "method", "base_model")},
        "metrics": metrics,
        "calibration": GateRule.load(folder).summary if (folder / FILE).exists() else None,
    }


def _listed(names: Name | Sequence[Name]) -> Sequence[Name]:
    return [names] if isinstance(names, str | os.PathLike) else names
