"""Scoring and sampling over token ids. This needs only torch and transformers."""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from agentmw.models.attention import TreeModel
from agentmw.models.cache import PrefixCache, Workspace
from agentmw.models.tree import TokenTree
from agentmw.models.trie import Prefix, find_forks, trie_logprobs

Forks = Mapping[Prefix, list[int]]
ForkLogits = dict[Prefix, dict[int, float]]

PREFILL = 1024
"""The most prompt tokens in one pass, which bounds the attention mask."""


@dataclass(frozen=True)
class Sample:
    tokens: list[int]
    logprobs: list[float]
    cached: int


class Engine:
    """The slow path, right for any architecture: nothing is cached and each sequence is computed alone."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self._lock = threading.Lock()

    def score(self, prompt: list[int], candidates: Sequence[Sequence[int]]) -> tuple[list[float], int]:
        """Log-probabilities by the trie rule, and how many prompt tokens were not computed."""
        forks = find_forks(candidates)
        with self._lock, torch.inference_mode():
            logits, cached = self._fork_logits(prompt, forks) if forks else ({}, len(prompt))
        return trie_logprobs(candidates, logits), min(cached, len(prompt))

    def sample(
        self,
        prompt: list[int],
        finished: Callable[[list[int]], bool],
        temperature: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> Sample:
        """Log-probabilities are those of the distribution sampled from, or the model's own when greedy."""
        tokens: list[int] = []
        logprobs: list[float] = []
        with self._lock, torch.inference_mode(), closing(self._decode(prompt, tokens)) as steps:
            for logits_V, cached in steps:
                logprobs_V = (logits_V / (temperature or 1.0)).log_softmax(-1)
                if temperature:
                    token = int(torch.multinomial(logprobs_V.exp().cpu(), 1, generator=generator))
                else:
                    token = int(logprobs_V.argmax())
                tokens.append(token)
                logprobs.append(float(logprobs_V[token]))
                if finished(tokens):
                    return Sample(tokens, logprobs, cached)
        raise AssertionError("decoding never ends by itself")

    def _fork_logits(self, prompt: list[int], forks: Forks) -> tuple[ForkLogits, int]:
        logits: ForkLogits = {}
        for longest in sorted(forks, key=len, reverse=True):
            if longest not in logits:
                logits_TV = self._forward([*prompt, *longest], keep=len(longest) + 1)
                for depth, logits_V in enumerate(logits_TV):
                    if children := forks.get(longest[:depth]):
                        logits[longest[:depth]] = dict(
                            zip(children, logits_V[children].tolist(), strict=True)
                        )
        return logits, 0

    def _decode(self, prompt: list[int], reply: list[int]) -> Generator[tuple[Tensor, int], None, None]:
        """Yield the logits that follow `reply`, which the caller extends by one token each time."""
        while True:
            yield self._forward([*prompt, *reply], keep=1)[0], 0

    def _forward(self, tokens: list[int], keep: int) -> Tensor:
        inputs = torch.tensor([tokens], device=self.model.device)
        logits_TV: Tensor = self.model(inputs, use_cache=False, logits_to_keep=keep).logits[0, -keep:]
        return logits_TV.float()


class TreeEngine(Engine):
    """The tuned path: cached prefixes, every fork in one pass, and only the needed rows of the head."""

    def __init__(self, model: TreeModel, cache_bytes: int) -> None:
        super().__init__(model.model)
        self.cache = PrefixCache(cache_bytes)
        self._model = model
        self._workspace = Workspace(model.new_kv(0))

    def _fork_logits(self, prompt: list[int], forks: Forks) -> tuple[ForkLogits, int]:
        # Every fork continues the shallowest one, so what leads to it is cached like the prompt.
        trunk = min(forks, key=len)
        hidden_FH, cached = self._advance([*prompt, *trunk], [fork[len(trunk) :] for fork in forks])
        self.cache.save(self._workspace)
        needed = sorted({token for children in forks.values() for token in children})
        column = {token: i for i, token in enumerate(needed)}
        rows = self._model.logits(hidden_FH, needed).tolist()
        return {
            fork: {token: row[column[token]] for token in forks[fork]}
            for fork, row in zip(forks, rows, strict=True)
        }, cached

    def _decode(self, prompt: list[int], reply: list[int]) -> Generator[tuple[Tensor, int], None, None]:
        hidden_1H, cached = self._advance(prompt, [()])
        try:
            while True:
                yield self._model.logits(hidden_1H)[0], cached
                hidden_1H = self._extend(reply[-1:], [()])
        finally:
            self.cache.save(self._workspace)

    def _advance(self, trunk: list[int], branches: Sequence[Prefix]) -> tuple[Tensor, int]:
        """The hidden state at the end of each branch from `trunk`, and how many tokens were cached."""
        # Only keys and values are cached, so the last token is always computed for its hidden state.
        self.cache.restore(trunk[:-1], self._workspace)
        cached = len(self._workspace.tokens)
        while len(trunk) - (done := len(self._workspace.tokens)) > PREFILL:
            self._extend(trunk[done : done + PREFILL], [()])
        return self._extend(trunk[done:], branches), cached

    def _extend(self, tokens: list[int], branches: Sequence[Prefix]) -> Tensor:
        """One pass over `tokens` and the branches that follow them. The workspace keeps `tokens` alone."""
        workspace = self._workspace
        tree = TokenTree.of([[*tokens, *branch] for branch in branches])
        workspace.reserve(len(workspace.tokens) + len(tree))
        hidden_NH = self._model.hidden(tree, workspace.kv, past=len(workspace.tokens))
        workspace.tokens += tokens
        return hidden_NH[[path[-1] for path in tree.paths]]


def engine_for(model: PreTrainedModel, cache_bytes: int) -> Engine:
    tree_model = TreeModel.adopt(model)
    return TreeEngine(tree_model, cache_bytes) if tree_model else Engine(model)
