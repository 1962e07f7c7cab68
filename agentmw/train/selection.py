"""Which of a store's runs to imitate, and how strongly."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from agentmw.errors import AgentmwError
from agentmw.logs.turns import Turn, turns
from agentmw.runs import Run, Store
from agentmw.train.advantages import imitation_weight, logged_advantages


@dataclass(frozen=True)
class Selection:
    runs: list[list[Turn]]
    weights: list[float]
    baselines: Counter[str]
    """How many runs were measured against each baseline."""
    left_out: Counter[str]
    """How many runs were left out for each reason."""


def select(store: Store, reward: str | None, imitate_all: bool) -> Selection:
    if not len(store):
        raise AgentmwError(f"{store.name} holds no runs. Record some with a Recorder or `agentmw run`.")
    logged = [(run, found) for run in store.runs() if (found := turns(run))]
    if not logged:
        raise AgentmwError(
            f"No run in {store.name} has a model call. Record an agent that calls a chat model."
        )
    left_out = Counter({"no model call": len(store) - len(logged)})
    if imitate_all:
        return Selection([found for _, found in logged], [1.0] * len(logged), Counter(), +left_out)

    name = choose_reward({name for run, _ in logged for name in run.rewards}, reward, store.name)
    scored = [(run, found) for run, found in logged if name in run.rewards]
    rewards = [run.rewards[name] for run, _ in scored]
    advantages = logged_advantages(rewards, [run.task or run.id for run, _ in scored])
    weights = [imitation_weight(advantage) for advantage, _ in advantages]
    if not any(weights):
        raise AgentmwError(
            f"Every training weight is zero: all {len(rewards)} rewarded runs have {name} = {rewards[0]:g}, "
            "so none is worth imitating. Record some runs that succeed, or pass --imitate-all."
        )
    left_out.update({"no reward": len(logged) - len(scored), "not above the baseline": weights.count(0)})
    return Selection(
        [found for (_, found), weight in zip(scored, weights, strict=True) if weight],
        [weight for weight in weights if weight],
        Counter(baseline for _, baseline in advantages),
        +left_out,
    )


def task_of(run: Run) -> str:
    """Runs without a task key are grouped by thread, since a thread's later runs repeat its earlier ones."""
    return run.task or run.thread or run.id


def held_out_tasks(tasks: Iterable[str], share: float) -> list[str]:
    """That share of the tasks, rounded down. Their names alone decide, so every trainer holds out the same."""
    if not 0 <= share < 1:
        raise AgentmwError(f"hold_out must be at least 0 and below 1, but is {share:g}. Try 0.1.")
    ranked = sorted(set(tasks), key=lambda task: hashlib.sha256(task.encode(errors="replace")).digest())
    return ranked[: int(share * len(ranked) + 1e-9)]


def choose_reward(names: set[str], wanted: str | None, store: str) -> str:
    if not names:
        raise AgentmwError(
            f"No run in {store} has a reward. Attach some with `Recorder.reward`, "
            "or pass --imitate-all to learn from every run, good or bad."
        )
    if (name := wanted or "reward") in names:
        return name
    if not wanted and len(names) == 1:
        return next(iter(names))
    cause = f"has no reward named {wanted!r}" if wanted else "has several rewards"
    raise AgentmwError(f"{store} {cause}. Choose one of {sorted(names)} with --reward.")
