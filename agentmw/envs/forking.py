"""The two ways to fork: copy the environment, or start it again and repeat its actions."""

import copy
from collections.abc import Callable, Iterable
from typing import Self, TypeVar

from agentmw.envs.protocol import Action, Environment, Outcome
from agentmw.envs.tools import ToolEnvironment
from agentmw.envs.wrapper import Wrapper
from agentmw.errors import AgentmwError

E = TypeVar("E", bound=Environment)


class ReplayDiverged(AgentmwError):
    """A replay saw something other than the record. Callers drop the branch and count it."""


def replay(env: E, task: str, history: Iterable[tuple[Action, Outcome]]) -> E:
    """Bring a fresh environment to the end of a recorded episode. If that fails, it is closed."""
    try:
        _compare("the start", task, env.task)
        for number, (action, recorded) in enumerate(history, 1):
            _compare(f"action {number}, {action.key}", recorded, env.step(action))
    except BaseException:
        env.close()
        raise
    return env


def _compare(place: str, recorded: object, seen: object) -> None:
    if seen != recorded:
        raise ReplayDiverged(
            f"A replay differed at {place}: the record has {recorded!r:.300} and the replay {seen!r:.300}. "
            "Seed the environment and keep clocks and random ids out of its observations, or fork it by copy."
        )


class Copyable(Environment):
    """A base for environments whose whole state is in Python objects."""

    forking = "copy"

    def fork(self) -> Self:
        return copy.deepcopy(self)


class Replayable(Wrapper):
    """Forks any deterministic environment. Each call of `factory` must make a new, disposable one."""

    def __init__(self, factory: Callable[[], Environment]) -> None:
        super().__init__(factory())
        self.forking = "replay"
        self._factory = factory
        self._history: list[tuple[Action, Outcome]] = []

    def _after(self, action: Action, outcome: Outcome) -> Outcome:
        self._history.append((action, outcome))
        return outcome

    def fork(self) -> "Replayable":
        fresh = Replayable(self._factory)
        if fresh.inner is self.inner or _share_a_live_tool(fresh.inner, self.inner):
            raise AgentmwError(
                "A replay repeats every action, but the factory returned the same environment or the same "
                "live tools again. Build a new, disposable environment, with its own tools, on each call."
            )
        return replay(fresh, self.task, self._history)


def _share_a_live_tool(a: Environment, b: Environment) -> bool:
    return isinstance(a, ToolEnvironment) and isinstance(b, ToolEnvironment) and a.shares_effects_with(b)
