"""The two ways to fork: copy the environment, or start it again and repeat its actions."""

import copy
from collections.abc import Callable
from typing import Self

from langchain_core.runnables.config import ensure_config, set_config_context

from agentmw.envs.protocol import Action, Environment, Outcome
from agentmw.envs.tools import ToolEnvironment
from agentmw.envs.wrapper import Wrapper, core_of
from agentmw.errors import AgentmwError
from agentmw.runs.emit import unrecorded


class ReplayDiverged(AgentmwError):
    """A replay saw something other than the record. Callers drop the branch and count it."""


def require_same(place: str, recorded: object, seen: object) -> None:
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
        if _share_effects(core_of(fresh), core_of(self)):
            raise AgentmwError(
                "A replay repeats every action, but the factory returned the same environment or the same "
                "live tools again. Build a new, disposable environment, with its own tools, on each call."
            )
        try:
            require_same("the start", self.task, fresh.task)
            # A recorder would take the repeated tool calls for new actions of the run.
            with set_config_context(unrecorded(ensure_config())) as quiet:
                for number, (action, recorded) in enumerate(self._history, 1):
                    require_same(f"action {number}, {action.key}", recorded, quiet.run(fresh.step, action))
        except BaseException:
            fresh.close()
            raise
        return fresh


def _share_effects(a: Environment, b: Environment) -> bool:
    if a is b:
        return True
    return isinstance(a, ToolEnvironment) and isinstance(b, ToolEnvironment) and a.shares_effects_with(b)
