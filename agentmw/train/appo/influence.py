"""Which tokens of a run mattered: those that were in doubt, and on which the rest of the reply depends.

In "so skip 5 then back 4, read(box=4)", another word for "so" leaves the rest as likely as it was. Another
number for 5 does not.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from agentmw.models.text.template import Template
from agentmw.train.appo.trajectory import Trajectory, TrajectoryScores
from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner
from agentmw.train.rollouts.calls import token_calls
from agentmw.train.rollouts.record import SampledTurn, Swap

THRESHOLD = 0.1
"""A token needs this much uncertainty to be tested, and this score to be forked at."""
RIVALS = 8
"""A swap is one of this many likeliest other tokens."""
MOST_TESTED = 32
"""In one run. With `HORIZON`, it bounds the cost of a long one."""
HORIZON = 64
"""The tokens after a swap whose likelihood is compared."""


@dataclass(frozen=True)
class Doubt:
    """A token that could well have been another."""

    turn: int
    token: int
    swap: Swap
    uncertainty: float
    """q: the probability of the token's rivals."""
    influence: float = 1.0
    """I = 1 - min(1, p(rest of the reply | swap) / p(rest of the reply | token))."""

    @property
    def score(self) -> float:
        return self.uncertainty * self.influence


class _Test(NamedTuple):
    run: int
    doubt: Doubt
    swapped: Example
    """The rest of the reply, after the swap."""
    before: float
    """Its log-probability without the swap."""


def find_doubts(
    learner: Learner,
    template: Template,
    runs: Sequence[tuple[Sequence[SampledTurn], TrajectoryScores]],
    rng: Random | None = None,
    temperature: float = 1.0,
) -> list[list[Doubt]]:
    """Each run's, from its turns and a reading that has `RIVALS`. Without `rng`, swaps are the likeliest."""
    found: list[list[Doubt]] = [[] for _ in runs]
    tests: list[_Test] = []
    for number, (turns, reading) in enumerate(runs):
        trajectory = Trajectory.of(turns)
        logprobs, actions = trajectory.by_turn(reading.logprobs), [action_start(template, t) for t in turns]
        doubts = _most_uncertain_first(trajectory, reading, rng, learner.context)
        found[number] += [doubt for doubt in doubts if doubt.token >= actions[doubt.turn]]
        for doubt in [doubt for doubt in doubts if doubt.token < actions[doubt.turn]][:MOST_TESTED]:
            turn, rest = turns[doubt.turn], slice(doubt.token + 1, doubt.token + 1 + HORIZON)
            swapped = Example([*turn.prompt, *turn.reply[: doubt.token], doubt.swap.token], turn.reply[rest])
            tests.append(_Test(number, doubt, swapped, sum(logprobs[doubt.turn][rest])))
    measured = learner.measure([test.swapped for test in tests], temperature=temperature)
    for test, after in zip(tests, measured, strict=True):
        found[test.run].append(
            replace(test.doubt, influence=influence(test.before, after.logprobs.sum().item()))
        )
    return found


def choose_forks(doubts: Sequence[Doubt], count: int) -> list[Doubt]:
    best = sorted(doubts, key=lambda doubt: -doubt.score)[:count]
    return [doubt for doubt in best if doubt.score > THRESHOLD]


def influence(before: float, after: float) -> float:
    """From the log-probabilities of the rest of the reply, before and after the swap."""
    return 1 - math.exp(min(0.0, after - before))


def action_start(template: Template, turn: SampledTurn) -> int:
    """From this token on, the reply acts by itself, so its influence is 1.

    That is its first call. Without one it is the last line, where an answer stands.
    """
    calls = token_calls(template, turn)
    if 0 in calls:
        return calls.index(0)
    said = turn.reply[: len(turn.reply) - turn.unread]
    pieces = [template.decode([token]) for token in said if token not in template.ends]
    written = [at for at, piece in enumerate(pieces) if piece.strip()]
    breaks = [at for at in range(max(written, default=0)) if "\n" in pieces[at]]
    return breaks[-1] + 1 if breaks else 0


def _most_uncertain_first(
    trajectory: Trajectory, reading: TrajectoryScores, rng: Random | None, context: int | None
) -> list[Doubt]:
    doubts = []
    for index, rivals in enumerate(reading.rivals):
        turn, token = trajectory.locate(index)
        chances = [*map(math.exp, rivals.values())]
        can_go_on = context is None or len(trajectory.examples[turn].prompt) + token + 1 < context
        if sum(chances) > THRESHOLD and can_go_on:
            rival = rng.choices([*rivals], chances)[0] if rng else next(iter(rivals))
            doubts.append(Doubt(turn, token, Swap(rival, rivals[rival]), sum(chances)))
    return sorted(doubts, key=lambda doubt: -doubt.uncertainty)
