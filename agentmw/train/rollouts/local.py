"""Sample in this process, from the weights that a learner has now."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import torch
from transformers import PreTrainedModel

from agentmw.models.attention import TreeModel
from agentmw.models.batch import draw_alone, draw_shared
from agentmw.models.batch_cache import TokenPool
from agentmw.models.batch_request import Drawn, Request
from agentmw.models.weights import context_length


class Weights(Protocol):
    @property
    def network(self) -> TreeModel | PreTrainedModel: ...


def model_of(learner: Weights) -> PreTrainedModel:
    return learner.network.model if isinstance(learner.network, TreeModel) else learner.network


def end_tokens(model: PreTrainedModel) -> frozenset[int]:
    ends = model.generation_config.eos_token_id
    return frozenset(ends if isinstance(ends, list) else [] if ends is None else [ends])


def revision(learner: Weights) -> object:
    """Differs whenever the weights do: torch counts the writes to each tensor."""
    return [(weight.data_ptr(), weight._version) for weight in model_of(learner).parameters()]


class LocalSampler:
    """`cache_bytes` bounds the cache: by default 2 GiB, or a quarter of a GPU's free memory."""

    def __init__(self, learner: Weights, *, cache_bytes: int | None = None) -> None:
        self._learner, self._model = learner, model_of(learner)
        self.context, self.ends = context_length(self._model), end_tokens(self._model)
        if cache_bytes is None:
            device = self._model.device
            cache_bytes = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else 2**31
        self._cache_bytes = cache_bytes
        self.pool: TokenPool | None = None
        self._revision: object = None

    @contextmanager
    def current(self) -> Iterator[None]:
        if (now := revision(self._learner)) != self._revision:
            self.pool, self._revision = None, now
        training = self._model.training
        self._model.eval()
        try:
            yield
        finally:
            self._model.train(training)

    def draw(self, requests: Sequence[Request], *, temperature: float, ends: Collection[int]) -> list[Drawn]:
        network = self._learner.network
        with torch.inference_mode():
            if not isinstance(network, TreeModel):
                return draw_alone(network, requests, temperature, ends)
            # A draw that fails leaves slots unfilled, so the pool is put back only after one that ends.
            pool, self.pool = TokenPool(network, self._cache_bytes) if self.pool is None else self.pool, None
            drawn = draw_shared(pool, requests, temperature, ends)
            self.pool = pool
            return drawn
