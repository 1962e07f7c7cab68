"""An environment's tasks, which it knows by their seeds. The held-out ones are only ever evaluated."""

import hashlib
import logging
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.logs.split import held_out_tasks
from agentmw.train.rollouts.graphs import GraphRollouts
from agentmw.train.rollouts.record import Rollout, Rollouts
from agentmw.train.rollouts.settings import RolloutSettings

logger = logging.getLogger(__name__)

DEFAULT_SEEDS = range(1000)


def seed_of(*parts: object) -> int:
    """The same in every process, which `hash` is not."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


@dataclass(frozen=True)
class Tasks:
    train: list[int]
    held_out: list[int]

    @property
    def data(self) -> dict[str, Any]:
        """What a resume must find unchanged."""
        digest = hashlib.sha256(repr((self.train, self.held_out)).encode()).hexdigest()
        return {"tasks": len(self.train), "held_out_tasks": len(self.held_out), "sha256": digest}

    def of_step(self, index: int, size: int, seed: int) -> list[int]:
        """Each pass over all the tasks has its own order."""
        epoch, start = divmod(index * size, len(self.train))
        order: list[int] = []
        while len(order) < start + size:
            order += random.Random(seed_of(seed, "tasks", epoch)).sample(self.train, len(self.train))
            epoch += 1
        return order[start : start + size]

    def evaluate(self, rollouts: Rollouts, settings: RolloutSettings, seed: int) -> Iterator[Rollout]:
        """The key is always the same, so that two evaluations differ only by their weights."""
        size = settings.tasks * settings.rollouts
        for start in range(0, len(self.held_out), size):
            seeds, key = self.held_out[start : start + size], seed_of(seed, "held out", start)
            yield from rollouts.sample(seeds, key=key, temperature=settings.held_out_temperature)


def choose_tasks(
    logged: Tasks | None, seeds: Iterable[int] | None, hold_out: float, source: object = None
) -> Tasks:
    """`logged` holds the seeds of a store's runs, if there is a store. A graph's own tasks come first."""
    if isinstance(source, GraphRollouts) and source.tasks:
        if seeds is not None:
            raise AgentmwError("The `tasks` of the GraphRollouts are what is played. Leave out `seeds`.")
        tasks = _apart(source) if source.eval_tasks else _split(source.tasks, hold_out)
    elif logged and (logged.train or logged.held_out):
        if seeds is not None:
            raise AgentmwError("The logged runs have seeds, which are the tasks. Leave out `seeds`.")
        tasks = logged
    elif logged and seeds is None:
        raise AgentmwError(
            "No logged run has a seed, so the environment cannot open their tasks. Record runs with the "
            "metadata `agentmw_seed`, or name the environment's own tasks with `seeds`."
        )
    else:
        if isinstance(seeds, int):
            raise AgentmwError(f"`seeds` lists the tasks. For that many, pass `range({seeds})`.")
        # NumPy's integers cannot be written as JSON, which would show only once training had ended.
        given = DEFAULT_SEEDS if seeds is None else seeds
        tasks = _split((int(seed) if hasattr(seed, "__index__") else seed for seed in given), hold_out)
    if not tasks.train:
        raise AgentmwError("There is no task to train on. Give more seeds, or lower `hold_out`.")
    return tasks


def _split(seeds: Iterable[int], hold_out: float) -> Tasks:
    every = list(dict.fromkeys(seeds))
    held = set(held_out_tasks(map(str, every), hold_out))
    return Tasks([s for s in every if str(s) not in held], [s for s in every if str(s) in held])


def _apart(graphs: GraphRollouts) -> Tasks:
    train = [seed for seed in graphs.tasks if seed not in graphs.eval_tasks]
    if not train:
        raise AgentmwError("Every row of `tasks` is also in `eval_tasks`, so none is left to train on.")
    if shared := len(graphs.tasks) - len(train):
        logger.warning("%d of the `tasks` are also in `eval_tasks`, and are not trained on.", shared)
    return Tasks(train, list(graphs.eval_tasks))
