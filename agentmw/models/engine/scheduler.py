"""Scoring and generation over token ids, batched across callers. This needs only torch and transformers.

The engine has no thread. One of the callers that wait makes the next pass, for all of them, so a job
joins the batch at the pass after it arrives and leaves as soon as it is done.
"""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor
from transformers import PreTrainedModel

from agentmw.models.engine.attention import TreeModel
from agentmw.models.engine.cuda_graphs import CapturedModel
from agentmw.models.engine.jobs import Job, Sampling, Scoring, draw
from agentmw.models.engine.pool import TokenPool
from agentmw.models.engine.speculative import draft
from agentmw.models.engine.state_cache import StateCache

DRAFT = 7
"""The most guessed tokens that a pass checks."""
LOGITS = 2**24
"""The most logits that are held at once."""


class Cache(Protocol):
    """Runs the model on the tokens that it has not yet seen."""

    computed: int
    """How many tokens have been through the model."""

    def advance(self, jobs: Sequence[Job]) -> dict[Job, list[int]]:
        """Work on the first jobs. Each that reaches the ends of its branches gets a row for each branch."""

    def logits(self, rows: list[int], columns: list[int] | None = None) -> Tensor:
        """[row, column] in float32, until the next `advance`. By default every token is a column."""

    def release(self, job: Job) -> None:
        """The job is over. What it computed stays for as long as there is room."""

    def clear(self) -> None:
        """For new weights."""


class Engine:
    """`network` is a `TreeModel`, or a model that could not be adopted. `dtype` is the model's by default."""

    def __init__(
        self, network: TreeModel | PreTrainedModel, cache_bytes: int, dtype: torch.dtype | None = None
    ) -> None:
        self.network = network
        if isinstance(network, TreeModel):
            self.model, self.drafted = network.model, DRAFT
            self.cache: Cache = TokenPool(network, cache_bytes, dtype)
        else:
            self.model, self.drafted = network, 0
            self.cache = StateCache(network, cache_bytes)
        self._rows = max(1, LOGITS // self.model.config.get_text_config().vocab_size)
        self._jobs: list[Job] = []
        self._widest: int | None = None
        self._changed = threading.Condition()
        self._busy, self._pauses = False, 0

    def score(self, prompt: list[int], candidates: Sequence[Sequence[int]]) -> tuple[list[float], int]:
        """Log-probabilities by the trie rule, and how many prompt tokens were not computed."""
        self.run([job := Scoring(prompt, candidates)])
        return job.logprobs, job.cached

    def run(self, jobs: Sequence[Job]) -> None:
        """Return when all are done, or raise the error of the first that failed."""
        with self._queued(jobs):
            for job in jobs:
                self._work(job)

    def stream(self, reply: Sampling) -> Generator[list[int], None, None]:
        """The reply's tokens so far, each time there are more, until it is done. Closing this ends it."""
        seen: list[int] = []
        with self._queued([reply]):
            while True:
                self._work(reply, until=lambda: len(reply.tokens) > len(seen))
                seen[:] = reply.tokens
                if reply.done:
                    break
                yield seen.copy()
            self._work(reply)  # it may have failed just now, in another thread

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Give this thread the cache to itself. It goes ahead of the jobs that wait."""
        with self._changed:
            self._pauses += 1
            try:
                self._changed.wait_for(lambda: not self._busy)
            finally:
                self._pauses -= 1
                self._changed.notify_all()
            self._busy = True
        try:
            with _computing():
                yield
        finally:
            self._end_turn()

    @contextmanager
    def _queued(self, jobs: Sequence[Job]) -> Iterator[None]:
        with self._changed:
            self._jobs += [job for job in jobs if not job.done]
        try:
            yield
        finally:
            for job in jobs:  # a caller that has left needs no more passes
                job.done = True

    def _work(self, job: Job, until: Callable[[], bool] = lambda: False) -> None:
        """Make passes, or wait while another caller does."""
        while self._take_turn(lambda: job.done or until()):
            try:
                with _computing():
                    self._step()
            finally:
                self._end_turn()
        if job.error:
            raise job.error

    def _take_turn(self, satisfied: Callable[[], bool]) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: satisfied() or not (self._busy or self._pauses))
            if satisfied():
                return False
            self._busy = True
            return True

    def _end_turn(self) -> None:
        with self._changed:
            self._busy = False
            self._changed.notify_all()

    def _step(self) -> None:
        jobs = self._unfinished()[: self._widest]
        self._guess(jobs)
        try:
            reached = self.cache.advance(jobs)
            for job, rows in reached.items():
                if isinstance(job, Scoring):
                    job.finish(self.cache.logits(rows, job.columns).tolist())
            replies = [job for job in reached if isinstance(job, Sampling)]
            for at in range(0, len(replies), self._rows):
                self._draw({reply: reached[reply] for reply in replies[at : at + self._rows]})
        except Exception as error:
            # The batch may be too large for memory, or one job may be at fault. Halving it finds out which.
            if len(jobs) > 1:
                self._widest = len(jobs) // 2
            else:
                jobs[0].fail(error)
                self._widest = None
        self._unfinished()

    def _unfinished(self) -> list[Job]:
        with self._changed:
            over = {job: None for job in self._jobs if job.done}
            self._jobs = [job for job in self._jobs if job not in over]
            unfinished = self._jobs.copy()
        for job in over:
            self.cache.release(job)
        if not unfinished:
            self._widest = None
        return unfinished

    def _guess(self, jobs: Sequence[Job]) -> None:
        """A lone reply's pass also computes a guess at what comes next. A batch has no time to spare."""
        for job in jobs:
            if isinstance(job, Sampling):
                guess = draft(job.trunk, self.drafted) if self.drafted and len(jobs) == 1 else []
                job.branches = [tuple(guess[:length]) for length in range(len(guess) + 1)]

    def _draw(self, reached: dict[Sampling, list[int]]) -> None:
        """Each token is drawn from the logits that follow the true reply, so guesses change only speed."""
        # Replies that agree so far share a row.
        distinct = list(dict.fromkeys(row for rows in reached.values() for row in rows))
        logits_UV, place = self.cache.logits(distinct), {row: at for at, row in enumerate(distinct)}
        ahead = {
            reply: (len(reply.trunk), dict(zip(reply.branches, rows, strict=True)))
            for reply, rows in reached.items()
        }
        while due := {
            reply: place[rows[branch]]
            for reply, (start, rows) in ahead.items()
            if not reply.done and (branch := tuple(reply.trunk[start:])) in rows
        }:
            draw(list(due), logits_UV[list(due.values())])


@contextmanager
def _computing() -> Iterator[None]:
    """A cache that grew in one caller's inference mode could not be written by any other caller."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def engine_for(model: PreTrainedModel, cache_bytes: int, *, cuda_graphs: bool = False) -> Engine:
    network = TreeModel.adopt(model)
    return Engine(CapturedModel(model) if network and cuda_graphs else network or model, cache_bytes)
