"""Divide episodes among the processes of a torchrun job, and give every process all the results."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from agentmw.errors import AgentmwError

T = TypeVar("T")


def _group() -> Any:
    """torch.distributed, if this is one of several processes. Nothing else needs to import torch."""
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )


def deal(count: int) -> list[int]:
    """The process of each entry. Neighbours stay together, as a group shares its prompt."""
    size = group.get_world_size() if (group := _group()) else 1
    return [i * size // count for i in range(count)]


def divide(owners: Sequence[int], work: Callable[[list[int]], list[T]]) -> list[T]:
    """`work` is given the entries that this process owns. If it fails anywhere, every process raises."""
    if not (group := _group()):
        return work(list(range(len(owners))))
    mine = [i for i, owner in enumerate(owners) if owner == group.get_rank()]
    shares: list[Any] = [None] * group.get_world_size()
    try:
        results = dict(zip(mine, work(mine), strict=True))
    except Exception as error:
        group.all_gather_object(shares, f"{type(error).__name__}: {error}")
        raise
    group.all_gather_object(shares, results)
    for process, share in enumerate(shares):
        if isinstance(share, str):
            raise AgentmwError(f"Rollouts failed in process {process}. {share}")
    return [shares[owner][i] for i, owner in enumerate(owners)]


def on_first(work: Callable[[], T]) -> T:
    """Do the work in one process, while the others wait for its result."""
    return divide([0], lambda mine: [work() for _ in mine])[0]
