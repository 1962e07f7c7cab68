"""The proposer that needs no model: it searches the settings of policies/adaptive.py."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate, starmap
from typing import Any

from agentmw.explore.episodes import rounds
from agentmw.explore.objective import DIALS, Episode, Score
from agentmw.explore.policy import Policy, within
from agentmw.explore.pool import Candidate, Fold, Pool
from agentmw.explore.templates import Settings, climb, render, trusted
from agentmw.explore.view import Search
from agentmw.explore.world import World

# What decides the order of attempts. Each combination costs a replay of every world.
ORDERING: dict[str, list[float]] = {
    "WIDTH": [0.5, 1.0],
    "DEPTH": [0.5, 1.0],
    "BATCH": [0.2, 0.4, 1.0],
    "WIDEN": [0.0, 0.25, 0.5, 1.0, 2.0],
    "PRUNE": [0.0, 4.0, 12.0],
    "IMPATIENCE": [0.0, 0.5, 2.0],
    "REPAIR": [-0.5, 0.0, 2.0],
    "TOLERANCE": [0.02],
}
# What decides where to stop. These only cut a replay short, so they are nearly free to search.
STOPPING: dict[str, list[float]] = {"STALL": [0.0, 1.0, 4.0], "AGREE": [0.0, 0.5, 2.0]}
ALLOWANCE: dict[str, list[float]] = {
    "LEAST": [0.01, 0.02, 0.04, 0.08, 0.16],
    "MOST": [0.25, 0.5, 1.0, 2.0, 4.0],
}
DOUBT = 1.0

Frozen = tuple[tuple[str, Any], ...]


def family_fitter(pool: Pool) -> Callable[[Fold, bool], Candidate]:
    objective = pool.objective
    options = ORDERING | STOPPING | ALLOWANCE
    defaults = {name: value for name, value in trusted("adaptive", {}).items() if name in options}

    @cache
    def unstopped(ordering: Frozen, world: World) -> tuple[list[Episode], list[Any]]:
        names = trusted("adaptive", dict(ordering))
        grid = within(world.grid, names["plan"](world.history, world.grid.width, world.grid.depth))
        search = Search(world.seed, *grid, pool.workers, 1.0)
        episodes, signs = [Episode()], [names["signs"](search)]
        for episode in rounds(world, search, lambda results, ended: names["next_batch"](search)):
            episodes.append(episode)
            signs.append(names["signs"](search))
        return episodes, signs

    @cache
    def curves(ordering: Frozen, stopping: Frozen, i: int) -> list[tuple[World, list[Episode], list[float]]]:
        effort = trusted("adaptive", dict(stopping))["effort"]
        plays = [(world, *unstopped(ordering, world)) for world in pool.orders[i]]
        return [
            (w, episodes, list(accumulate(starmap(effort, signs[:-1]), max))) for w, episodes, signs in plays
        ]

    @cache
    def score(settings: Frozen, dial: float, i: int) -> Score:
        values = dict(settings)
        allowance = trusted("adaptive", values)["allowance"]
        levels = {d: allowance(d) for d in (*DIALS, dial)}
        key = [tuple((name, values[name]) for name in group) for group in (ORDERING, STOPPING)]

        def cut(world: World, episodes: list[Episode], efforts: list[float]) -> Score:
            return objective.score(world, lambda d: episodes[bisect_left(efforts, levels[d])], dial)

        return objective.mean(list(starmap(cut, curves(*key, i))))

    def calibrate(settings: Frozen, fold: Fold) -> float:
        def at(step: int) -> Score:
            return pool.mean(partial(score, settings, step / 100), pool.complete(fold))

        if objective.name == "v1":
            return max(range(0, 101, 4), key=lambda step: at(step).value) / 100
        return bisect_left(range(100), True, key=lambda step: objective.reaches(at(step))) / 100

    @cache
    def fit(fold: Fold, free: bool) -> Candidate:
        def values(settings: Settings) -> list[float]:
            frozen = tuple(settings.items())
            if objective.sweeps:
                return [score(frozen, 0.0, i).value for i in fold]
            dial = calibrate(frozen, fold)
            return [score(frozen, dial, i).value for i in pool.complete(fold)]

        settings = defaults
        if objective.sweeps:
            settings = climb(settings, lambda s, name: ALLOWANCE.get(name, ()), values)
        else:
            settings = settings | {"LEAST": 0.01, "MOST": 20.0}
        if free:
            opts = options if objective.sweeps else ORDERING | STOPPING
            settings = climb(settings, lambda s, name: opts.get(name, ()), values, DOUBT)
        frozen = tuple(settings.items())
        dial = calibrate(frozen, fold)
        return Candidate(
            Policy(render("adaptive", settings | {"DIAL": dial}), "adaptive"), partial(score, frozen, dial)
        )

    return fit


class FamilyProposer:
    cheap = True
    calls = 0

    def __init__(self, pool: Pool, blind: Callable[[Fold], Candidate]) -> None:
        self._blind, self._fit = blind, family_fitter(pool)
        self.notes: list[str] = []

    def propose(self, fit: Fold, incumbent: Candidate) -> list[Candidate]:
        return [self._blind(fit), self._fit(fit, False), self._fit(fit, True)]
