"""From what a graph's reward function gave to the reward that is learned from, and to success."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from agentmw.errors import AgentmwError
from agentmw.train.rollouts.record import SUCCESS, checked_reward


class Judged(NamedTuple):
    reward: float
    won: bool
    named: dict[str, float]
    success_unknown: bool
    """On a scale such as 1 to 5, "1 or more" says nothing."""


class UnknownReward(AgentmwError):
    """The reward to learn from is not even a key of the dict, as when its name is misspelt."""


def read_reward(value: Any, name: str | None) -> Judged:
    """`name` chooses among several. A name whose value is None does not apply to this rollout."""
    if not isinstance(value, Mapping):
        reward = checked_reward(value)
        return Judged(reward, reward >= 1, {}, reward > 1)
    named = {
        str(key): checked_reward(each, f"The reward {key!r}")
        for key, each in value.items()
        if each is not None
    }
    if name is None:  # By all the keys, so that a None cannot change which is learned from.
        names = [str(key) for key in value if key != SUCCESS] or [SUCCESS]
        name = names[0] if len(names) == 1 else "reward"
    if name not in named:
        error = AgentmwError if name in map(str, value) else UnknownReward
        raise error(
            f"There is no reward {name!r} among {list(named)}. Return one, or choose another with `reward`."
        )
    won = named.get(SUCCESS, 0) > 0 if SUCCESS in value else named[name] >= 1
    if name != "reward" and "reward" in named:  # In the metrics and the store, that is what is learned from.
        named["unused_reward"] = named.pop("reward")
    return Judged(named[name], won, named, SUCCESS not in value and named[name] > 1)
