"""The tasks that a model was trained on and held out from, over all the jobs that led to it.

Both are kept as hashes of the tasks' names, in a file beside the training record.
"""

import hashlib
import json
import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from agentmw.errors import AgentmwError
from agentmw.models.folders import read_record
from agentmw.train.rollouts.tasks import Tasks

logger = logging.getLogger(__name__)

FILE, FORMAT = "tasks.json", 1

Names = Collection[object]
"""All that one task, or one run, is known by. Each is compared as text."""


@dataclass(frozen=True)
class Lineage:
    trained: frozenset[str] = frozenset()
    held_out: frozenset[str] = frozenset()
    listed: tuple[str | int, ...] = ()
    """The held-out tasks as the training record names them, for `calibrate` and `compare`."""
    unlisted_runs: bool = False
    """The first release did not say which logged tasks it trained on, so any may have been."""
    unlisted_seeds: bool = False
    """The same for an environment's tasks."""

    @classmethod
    def of(cls, model: str) -> "Lineage":
        """Empty for a model that we did not train."""
        record, path = read_record(model), Path(model, FILE)
        if "held_out" not in record:
            return cls()
        listed = tuple(record["held_out"])
        if not path.exists():
            played = "env" in record.get("settings", {})
            return cls(frozenset(), _hashes(listed), listed, unlisted_runs=True, unlisted_seeds=played)
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] > FORMAT:
                raise AgentmwError(f"{path} is from a newer agentmw. Upgrade to train from it.")
            return cls(frozenset(saved["trained"]), frozenset(saved["held_out"]), listed)
        except (ValueError, KeyError, TypeError) as error:
            raise AgentmwError(f"{path} is damaged ({error}). Restore it, or remove it.") from error

    def was_held_out(self, names: Names) -> bool:
        return not self.held_out.isdisjoint(_hashes(names))

    def was_trained(self, names: Names) -> bool:
        return not self.trained.isdisjoint(_hashes(names))

    def holds_out(self, names: Names, *, drawn: bool) -> bool:
        """A task keeps its side, and a new one is held out if it was `drawn`. One with both is trained on."""
        return not self.was_trained(names) and (drawn or self.was_held_out(names))

    def sides(self, tasks: Tasks, eval_tasks: Collection[int] = ()) -> Tasks:
        """An environment's tasks, with each moved to the side that an earlier job gave it.

        The user chose `eval_tasks` for evaluation, so they are never moved to training.
        """
        names = {seed: [seed, seed_name(seed)] for seed in (*tasks.train, *tasks.held_out)}
        known = self.presuming(names.values()) if self.unlisted_seeds else self
        drawn = set(tasks.held_out)
        is_held = {seed: known.holds_out(own, drawn=seed in drawn) for seed, own in names.items()}
        is_held |= dict.fromkeys(eval_tasks, True)
        if seen := sum(self.was_trained(names[seed]) for seed in eval_tasks):
            logger.warning(
                "The model is or was trained on %d of the `eval_tasks`, so results may be too good.", seen
            )
        if all(is_held.values()):
            raise AgentmwError("An earlier job held all of these tasks out. Give other `seeds`.")
        return Tasks([seed for seed in names if not is_held[seed]], [seed for seed in names if is_held[seed]])

    def presuming(self, candidates: Iterable[Names]) -> "Lineage":
        """With each candidate counted as trained on, unless it is known to have been held out."""
        doubtful = (names for names in candidates if not self.was_held_out(names))
        return self.after(trained=[name for names in doubtful for name in names])

    def after(
        self, *, trained: Iterable[object], held_out: Iterable[object] = (), listed: Iterable[str | int] = ()
    ) -> "Lineage":
        """With one more job's tasks."""
        every = self.trained | _hashes(trained)
        named = {str(name): name for name in (*self.listed, *listed) if _hash(name) not in every}
        held = (self.held_out | _hashes(held_out) | _hashes(named)) - every
        return replace(self, trained=every, held_out=held, listed=tuple(named.values()))

    def save(self, folder: Path) -> None:
        saved = {"format": FORMAT, "trained": sorted(self.trained), "held_out": sorted(self.held_out)}
        (folder / FILE).write_text(json.dumps(saved), encoding="utf-8")


def seed_name(seed: int) -> str:
    """Unlike the bare number, it is no logged task's key."""
    return f"seed {seed}"


def _hashes(names: Iterable[object]) -> frozenset[str]:
    return frozenset(map(_hash, names))


def _hash(name: object) -> str:
    return hashlib.sha256(str(name).encode(errors="replace")).hexdigest()[:16]
