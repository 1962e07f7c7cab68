"""Dream-RSI: a supervised search whose policy is evolved by replay."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentmw.explore.cycles import dream
    from agentmw.explore.episodes import replay
    from agentmw.explore.evolution import evolve
    from agentmw.explore.objective import Objective
    from agentmw.explore.packing import circle_packing
    from agentmw.explore.policy import Policy
    from agentmw.explore.problem import Problem
    from agentmw.explore.sources import load_worlds

__all__ = ["Objective", "Policy", "Problem", "circle_packing", "dream", "evolve", "load_worlds", "replay"]

# Lazy, because the node needs no database and replay needs no LangGraph.
_HOMES = {
    "Objective": "objective",
    "Policy": "policy",
    "Problem": "problem",
    "circle_packing": "packing",
    "dream": "cycles",
    "evolve": "evolution",
    "load_worlds": "sources",
    "replay": "episodes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
