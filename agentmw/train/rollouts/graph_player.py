"""Batched rollouts of a graph, and branches from them."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agentmw.chunks.skills import Library
from agentmw.errors import AgentmwError
from agentmw.train.rollouts.disposable import Claims
from agentmw.train.rollouts.faults import Fault, Faults
from agentmw.train.rollouts.graph_episode import EpisodeRules, GraphEpisode
from agentmw.train.rollouts.processes import deal, divide, is_first
from agentmw.train.rollouts.record import Cut, Rollout, Wrap, attach
from agentmw.train.rollouts.tape import Tape, models_on_tape

logger = logging.getLogger(__name__)


class GraphPlayer:
    """Plays a `GraphRollouts` with a policy. Each graph has a thread, and their model calls form batches."""

    def __init__(self, rules: EpisodeRules) -> None:
        self._rules, self.faults = rules, Faults()
        self._origins: WeakKeyDictionary[Rollout, tuple[int, Tape]] = WeakKeyDictionary()
        """A rollout's process, and its tape, which is empty in the others."""
        self._success_unknown = False

    def sample(
        self,
        seeds: Sequence[int],
        *,
        key: int,
        temperature: float = 1.0,
        wrap: Wrap | None = None,
        note: Callable[[Any], Any] | None = None,
        skills: Callable[[int], Library] | None = None,
    ) -> list[Rollout]:
        if wrap:
            raise AgentmwError("A graph has no Environment to wrap. Its `build` can take `skills` instead.")
        episodes = [
            GraphEpisode(
                self._rules, seed, (key, i), skills=partial(skills, i) if skills else Library, note=note
            )
            for i, seed in enumerate(seeds)
        ]
        rollouts: list[Rollout] = self._run(episodes, deal(len(seeds)), temperature, fresh=True)
        for rollout in rollouts:
            rollout.task = self._rules.graphs.row(rollout.seed)
        self._doubt_success(rollouts)
        return rollouts

    def branch(self, cuts: Sequence[Cut], *, key: int, temperature: float = 1.0) -> list[Rollout | None]:
        """A branch goes to the process that holds its parent's tape and cache."""
        episodes, owners = [], []
        for i, (cut, dealt) in enumerate(zip(cuts, deal(len(cuts)), strict=True)):
            owner, tape = self._origins.get(cut.rollout, (dealt, Tape()))
            episodes.append(
                GraphEpisode(self._rules, cut.rollout.seed, (key, i), cut, Tape(tape.before(cut.turn)))
            )
            owners.append(owner)
        branches = self._run(episodes, owners, temperature, fresh=False)
        return [branch and attach(branch, cut) for branch, cut in zip(branches, cuts, strict=True)]

    def _run(
        self, episodes: Sequence[GraphEpisode], owners: Sequence[int], temperature: float, *, fresh: bool
    ) -> list[Any]:
        policy = self._rules.policy

        def play(mine: list[int]) -> list[tuple[Rollout | None, list[Fault]]]:
            claims = Claims()
            if mine:
                episodes[mine[0]].try_out(claims)
            return policy.play([episodes[i].play(claims) for i in mine], temperature)

        with policy.sampler.current(fresh=fresh), models_on_tape():
            played = divide(owners, play)
        for (rollout, faults), episode, owner in zip(played, episodes, owners, strict=True):
            self.faults.add(faults)
            if rollout:
                self._origins[rollout] = owner, episode.tape
        return [rollout for rollout, _ in played]

    def _doubt_success(self, rollouts: Sequence[Rollout]) -> None:
        """Once a reward has shown a scale, a later 1 is no success either."""
        rewards = [rollout.reward for rollout in rollouts if rollout.success_unknown]
        if rewards and not self._success_unknown and is_first():
            logger.warning(
                "A reward was %g, and nothing says what counts as success, so none is reported. Return a "
                "dict such as {'reward': score, 'success': score >= 4}.",
                max(rewards),
            )
        self._success_unknown |= bool(rewards)
        for rollout in rollouts:
            rollout.success_unknown = self._success_unknown
