"""Weighted imitation of logged runs, as a recipe for the loop."""

import hashlib
from array import array
from collections.abc import Mapping, Sequence
from functools import partial

from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner, Term
from agentmw.train.engine.losses import imitation_loss
from agentmw.train.engine.recipe import Recipe, Work
from agentmw.train.settings import Settings

Runs = Sequence[Sequence[Example]]


class Imitation(Recipe):
    """Each run is a list of its turns.

    `loss` and, at the end of each epoch, `held_out_loss` are weighted means of -log p over reply tokens.
    """

    def __init__(self, runs: Runs, settings: Settings, *, held_out: Runs = ()) -> None:
        self._batches, self._held_out = settings.batches(runs), [turn for run in held_out for turn in run]
        self.steps = self.updates = len(self._batches)
        self._epoch = self.steps // settings.epochs
        self.data = {
            "runs": len(runs),
            "turns": sum(map(len, runs)),
            "held_out_turns": len(self._held_out),
            "too_long": 0,  # `tokenize` refuses those, but a stored checkpoint has the key.
            "sha256": digest([*runs, self._held_out]),
        }

    def step(self, index: int, learner: Learner) -> Mapping[str, float]:
        batch = self._batches[index]
        examples = [example for run in batch for example in run]
        metrics = learner.update(imitation_terms(examples, 1 / len(batch)))
        metrics["loss"] *= len(batch) / _mass(examples)
        if self._held_out and (index + 1) % self._epoch == 0:
            pairs = zip(learner.measure(self._held_out), self._held_out, strict=True)
            total = sum(float(imitation_loss(reply.logprobs, example.weight)) for reply, example in pairs)
            metrics["held_out_loss"] = total / _mass(self._held_out)
        return metrics

    def work(self) -> Work:
        updates = [[example for run in batch for example in run] for batch in self._batches]
        return Work(updates, [self._held_out] * (self.steps // self._epoch) if self._held_out else [])


def imitation_terms(examples: Sequence[Example], scale: float) -> list[Term]:
    return [(example, partial(imitation_loss, weights_R=scale * example.weight)) for example in examples]


def digest(runs: Runs) -> str:
    """Changes with any token, weight or boundary."""
    hashed = hashlib.sha256()
    for run in runs:
        for example in run:
            hashed.update(array("d", [len(run), len(example.prompt), len(example.reply), example.weight]))
            hashed.update(array("i", [*example.prompt, *example.reply]))
    return hashed.hexdigest()


def _mass(examples: Sequence[Example]) -> float:
    return sum(example.weight * len(example.reply) for example in examples) or 1.0
