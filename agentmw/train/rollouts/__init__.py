"""Batched, branchable rollouts for the trainers."""

from typing import TYPE_CHECKING

from agentmw.lazy import exports

if TYPE_CHECKING:
    from agentmw.train.rollouts.graphs import GraphRollouts

__all__ = ["GraphRollouts"]
__getattr__ = exports(__name__, GraphRollouts="graphs")
