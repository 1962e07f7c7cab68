"""An environment offers a task and tools, steps, and may fork."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from agentmw.errors import AgentmwError
from agentmw.messages import ToolSchema


@dataclass(frozen=True, slots=True)
class Action:
    tool: str
    args: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """Canonical JSON: equal for equal actions."""
        return json.dumps([self.tool, self.args], sort_keys=True, separators=(",", ":"), ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Outcome:
    observation: str
    failed: bool = False
    """The action was refused or went wrong, so whatever was planned after it should not run."""
    done: bool = False
    won: bool = False
    score: float | None = None
    """The environment's score for the episode so far, where it keeps one."""


class Environment(ABC):
    """Subclasses set `tools` and write `step`. The rest is optional."""

    task: str = ""
    """What the agent is told at the start, including what it first sees."""
    tools: Sequence[ToolSchema] = ()
    forking: Literal["copy", "replay", "none"] = "none"

    @abstractmethod
    def step(self, action: Action) -> Outcome: ...

    async def astep(self, action: Action) -> Outcome:
        return await asyncio.to_thread(self.step, action)

    def legal_actions(self) -> Sequence[Action] | None:
        """Every action that is allowed now, or None if only the tool schemas say."""
        return None

    def state_key(self) -> str | None:
        """Equal for states that behave alike, or None if that is not known."""
        return None

    def is_read_only(self, tool: str) -> bool:
        """Whether the tool may run speculatively where the environment cannot fork."""
        return False

    def fork(self) -> "Environment":
        """An independent environment in the same state. The caller closes it."""
        raise AgentmwError(
            f"{type(self).__name__} cannot fork. Give it a `fork` method and set its `forking` attribute."
        )

    def close(self) -> None:  # noqa: B027 (most environments hold nothing to release)
        """Release whatever the environment holds."""
