"""LangGraph middleware that makes agents decide faster, decide less often and learn from their runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentmw.chunks.executor import ChunkExecutor
    from agentmw.errors import AgentmwError
    from agentmw.explore.supervisor import ExplorationSupervisor
    from agentmw.runs.recorder import Recorder
    from agentmw.spawn.node import JevSpawn

__all__ = ["AgentmwError", "ChunkExecutor", "ExplorationSupervisor", "JevSpawn", "Recorder"]

_HOMES = {
    "AgentmwError": "errors",
    "ChunkExecutor": "chunks.executor",
    "ExplorationSupervisor": "explore.supervisor",
    "JevSpawn": "spawn.node",
    "Recorder": "runs.recorder",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
