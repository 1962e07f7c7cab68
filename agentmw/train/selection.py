"""Which of a dataset's runs to imitate, and how strongly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.logs.filters import Filter
from agentmw.logs.turns import Turn
from agentmw.runs import Store
from agentmw.train.advantages import imitation_weight, logged_advantages
from agentmw.train.dataset import Dataset, RewardedRun, read_dataset


@dataclass(frozen=True)
class Selection:
    runs: list[list[Turn]]
    weights: list[float]
    baselines: Counter[str]
    """How many runs were measured against each baseline."""
    left_out: Counter[str]
    """How many runs were left out for each reason."""
    held_out: list[list[Turn]]
    held_out_weights: list[float]

    def summary(self) -> dict[str, Any]:
        return {
            "baselines": dict(self.baselines),
            "runs_left_out": dict(self.left_out),
            "logged_rounds": sum(map(len, self.runs)),
        }


def select(
    store: Store, reward: str | None, imitate_all: bool, hold_out: float = 0.0, where: Filter | None = None
) -> Selection:
    return worth_imitating(read_dataset(store, reward, hold_out, imitate_all=imitate_all, where=where))


def worth_imitating(data: Dataset) -> Selection:
    runs, weights, baselines = _weigh(data.train, data.reward)
    every = [*data.train, *data.held_out]
    if not runs and _weigh(every, data.reward)[0]:
        raise AgentmwError(
            "Every run that is worth imitating is of a held-out task. Pass `hold_out=0`, or add runs of "
            "other tasks if an earlier job held these out."
        )
    if not runs:
        raise AgentmwError(
            f"Every training weight is zero: all {len(every)} rewarded runs have {data.reward} = "
            f"{every[0].reward:g}, so none is worth imitating. "
            "Record some runs that succeed, or pass `imitate_all=True`."
        )
    unused = Counter({"held out": len(data.held_out), "not above the baseline": len(data.train) - len(runs)})
    unseen, their_weights, _ = _weigh(data.held_out, data.reward)
    return Selection(runs, weights, baselines, data.left_out + unused, unseen, their_weights)


def _weigh(
    logged: Sequence[RewardedRun], reward: str | None
) -> tuple[list[list[Turn]], list[float], Counter[str]]:
    """The runs that are worth imitating, their weights, and the baselines that all were measured against."""
    if reward is None:
        return [each.turns for each in logged], [1.0] * len(logged), Counter()
    tasks = [each.run.task or each.run.id for each in logged]
    advantages = logged_advantages([each.reward for each in logged], tasks)
    weights = [imitation_weight(advantage) for advantage, _ in advantages]
    return (
        [each.turns for each, weight in zip(logged, weights, strict=True) if weight],
        [weight for weight in weights if weight],
        Counter(baseline for _, baseline in advantages),
    )
