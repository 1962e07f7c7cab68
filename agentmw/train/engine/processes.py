"""The processes of a torchrun job, and the tensors that they divide. One process alone is the common case."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.distributed as distributed
from accelerate import PartialState
from torch import Tensor, nn

from agentmw.errors import AgentmwError

if TYPE_CHECKING:
    from transformers import PreTrainedModel

T = TypeVar("T")

PATIENCE = timedelta(hours=6)
"""How long a process waits for another, which may be playing slow rollouts. NCCL's own is ten minutes."""


class Processes:
    def __init__(self) -> None:
        self.rank, self.count = 0, 1
        self.device: torch.device | None = None
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            state = PartialState(cpu=not torch.cuda.is_available(), timeout=PATIENCE)
            self.rank, self.count = state.process_index, state.num_processes
            self.device = state.device if state.device.type == "cuda" else torch.device("cpu")

    def gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def once(self, action: Callable[[], T]) -> T:
        """Act in the first process alone. All get its result or its refusal."""
        if self.count == 1:
            return action()
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = action()
            except (AgentmwError, OSError) as error:
                outcome = error
        shared: T = self.gather(outcome)[0]
        if isinstance(shared, Exception):
            raise shared
        return shared

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Act as if there were no other process."""
        count, self.count = self.count, 1
        try:
            yield
        finally:
            self.count = count

    def sum_gradients(self, parameters: Sequence[nn.Parameter]) -> float:
        """Leave the gradient of the sum of all processes' losses, and return its norm."""
        shards, copies = [], []
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            if is_sharded(parameter):
                shards.append(local(parameter.grad).mul_(self.count))  # FSDP took the mean
            else:
                copies.append(parameter.grad)
        if self.count > 1:
            for request in [distributed.all_reduce(gradient, async_op=True) for gradient in copies]:
                request.wait()
        squares = [float(nn.utils.get_total_norm(gradients).square()) for gradients in (shards, copies)]
        return float((sum(self.gather(squares[0])) + squares[1]) ** 0.5)

    def shard(self, model: "PreTrainedModel", layers: Sequence[nn.Module]) -> None:
        """Divide the layers' weights by FSDP. The embeddings and the head stay whole."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        assert self.device is not None
        mesh = init_device_mesh(self.device.type, (self.count,))
        for layer in layers:
            fully_shard(layer, mesh=mesh)
        model.to(self.device)
        rest = {parameter for parameter in model.parameters() if not is_sharded(parameter)}
        fully_shard(model.base_model, mesh=mesh, ignored_params=rest)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def local(tensor: Any) -> Tensor:
    """This process's part, which shares the tensor's memory."""
    part: Tensor = tensor.detach().to_local() if is_sharded(tensor) else tensor.detach()
    return part


def whole(tensor: Any) -> Tensor:
    """Every process must ask, in the same order."""
    full: Tensor = tensor.detach().full_tensor() if is_sharded(tensor) else tensor.detach()
    return full


def placed_like(full: Tensor, like: Any) -> Tensor:
    if not is_sharded(like):
        return full.to(like.device, copy=True)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(full.clone(), like.device_mesh, like.placements, src_data_rank=None)
