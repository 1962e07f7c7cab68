"""Divide episodes among the processes of a torchrun job, and give every process all the results."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from agentmw.errors import AgentmwError

if TYPE_CHECKING:
    from agentmw.train.engine.processes import Processes

T = TypeVar("T")


def _processes() -> "Processes":
    from agentmw.train.engine.processes import Processes  # It loads torch, which naming a source must not.

    return Processes()


def is_first() -> bool:
    """Every process has all the results, so only this one warns of them."""
    return _processes().rank == 0


def deal(entries: int) -> list[int]:
    """The process of each entry. Neighbours stay together, as a group shares its prompt."""
    count = _processes().count
    return [i * count // entries for i in range(entries)]


def divide(owners: Sequence[int], work: Callable[[list[int]], list[T]]) -> list[T]:
    """`work` is given the entries that this process owns. If it fails anywhere, every process raises."""
    processes = _processes()
    mine = [i for i, owner in enumerate(owners) if owner == processes.rank]
    try:
        results = dict(zip(mine, work(mine), strict=True))
    except Exception as error:
        processes.gather(f"{type(error).__name__}: {error}")
        raise
    shares: list[Any] = processes.gather(results)
    for process, share in enumerate(shares):
        if isinstance(share, str):
            raise AgentmwError(f"Rollouts failed in process {process}. {share}")
    return [shares[owner][i] for i, owner in enumerate(owners)]
