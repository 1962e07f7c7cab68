"""Dream-RSI: a supervised search whose policy is evolved by replay."""

from typing import TYPE_CHECKING

from agentmw.lazy import exports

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
__getattr__ = exports(
    __name__,
    Objective="objective",
    Policy="policy",
    Problem="problem",
    circle_packing="packing",
    dream="cycles",
    evolve="evolution",
    load_worlds="sources",
    replay="episodes",
)
