"""Learn from logs alone. The paper tests nothing offline, so none of its results applies here."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from agentmw.train.appo.credit import FUTURE_CLIP, future_advantages, is_unstable, scale
from agentmw.train.appo.objective import clipped_terms, weighted_terms
from agentmw.train.appo.settings import AppoSettings
from agentmw.train.appo.trajectory import Credited, TrajectoryScores, read
from agentmw.train.engine.learner import Learner, Term
from agentmw.train.engine.recipe import Recipe, Work
from agentmw.train.settings import Settings

SNAPSHOT_EVERY = 4
"""Updates. Imitation raises most likelihoods, so against an older snapshot every future value is clipped."""


class Offline(Recipe):
    """The future value compares the learner with a snapshot of itself, never with the logged model."""

    def __init__(self, runs: Sequence[Credited], held_out: Sequence[Credited], settings: Settings) -> None:
        self._batches = settings.batches(runs)
        self._held_out = [run for run in held_out if max(run.advantages) > 0]
        self.updates = len(self._batches)
        self.steps = -(-self.updates // SNAPSHOT_EVERY)
        hashed = hashlib.sha256()
        for run in [*runs, *held_out]:
            hashed.update(repr((run.trajectory.examples, run.advantages, run.behaviour)).encode())
        self.data = {"runs": len(runs), "held_out_runs": len(self._held_out), "sha256": hashed.hexdigest()}

    def step(self, index: int, learner: Learner) -> Mapping[str, float]:
        values: dict[str, list[float]] = defaultdict(list)
        held_out = [run.trajectory for run in self._held_out]
        if index == 0:
            values["starting_loss"] = _losses(self._held_out, read(learner, held_out))
        batches = self._batches[index * SNAPSHOT_EVERY : (index + 1) * SNAPSHOT_EVERY]
        snapshots = [read(learner, [run.trajectory for run in batch]) for batch in batches]
        for number, (batch, snapshot) in enumerate(zip(batches, snapshots, strict=True)):
            now = read(learner, [run.trajectory for run in batch]) if number else snapshot
            terms: list[Term] = []
            for run, reading, old in zip(batch, now, snapshot, strict=True):
                futures = future_advantages(
                    run.advantages, reading.shifts(old.logprobs), run.trajectory.places
                )
                advantages = scale(run.advantages, futures, AppoSettings.future_weight)
                values["saturated"] += [future == FUTURE_CLIP[1] for future in futures]
                if run.behaviour is None:
                    terms += weighted_terms(run.trajectory, advantages, 1 / len(batch))
                    continue
                values["unstable_share"].append(
                    unstable := is_unstable(advantages, reading.shifts(run.behaviour))
                )
                if not unstable:
                    terms += clipped_terms(
                        run.trajectory, advantages, run.behaviour, AppoSettings.clip, 1 / len(batch)
                    )
            for name, value in learner.update(terms).items():
                values[name].append(value)
        if index + 1 == self.steps:
            values["held_out_loss"] = _losses(self._held_out, read(learner, held_out))
        return {name: fmean(each) for name, each in values.items() if each}

    def work(self) -> Work:
        *updates, held_out = (
            [example for run in runs for example in run.trajectory.examples]
            for runs in (*self._batches, self._held_out)
        )
        read_again = [batch for number, batch in enumerate(updates) if number % SNAPSHOT_EVERY]
        return Work(updates, [*updates, *read_again, *([held_out] * 2 if held_out else [])])


def _losses(runs: Sequence[Credited], found: Sequence[TrajectoryScores]) -> list[float]:
    """For each run, the mean of -log p over its tokens, weighted by their advantages where positive."""
    return [
        -fmean(reading.logprobs, [max(advantage, 0.0) for advantage in run.advantages])
        for run, reading in zip(runs, found, strict=True)
    ]
