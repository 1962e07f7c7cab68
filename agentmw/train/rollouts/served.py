"""Sample on a vLLM server that is sent the learner's adapter whenever it has changed."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from weakref import finalize

from agentmw.errors import AgentmwError
from agentmw.graph.flow import run
from agentmw.models.engine.batch_request import Drawn, Request
from agentmw.models.served import adapters
from agentmw.models.served.connection import Connection
from agentmw.models.served.tokens import PLAIN_IDS, Completions
from agentmw.models.weights import end_tokens
from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner
from agentmw.train.rollouts.local import model_of, revision

MISMATCH = 0.25
"""The mean difference in log-probability beyond which two sets of weights are not one model, rounded."""
NOTICEABLE = 0.05
"""A mean change in log-probability that a server in bfloat16 could not round away."""


class ServedSampler:
    """Adapters are written under a folder that the server must see at the same path.

    `close`, or the end of the process, unloads the last adapter and removes it.
    """

    def __init__(self, learner: Learner, url: str) -> None:
        if learner.settings.full_weights:
            raise AgentmwError(
                "A server can be sent adapters, but not full weights. Train an adapter, or name no server."
            )
        self._learner, self._revision = learner, object()
        self._connection = Connection(
            url, api_key=os.environ.get("AGENTMW_SERVER_KEY"), timeout=600, max_retries=3, max_concurrency=128
        )
        card = learner.processes.once(lambda: run(adapters.base_card(self._connection)))
        self.context = min(filter(None, [card.max_model_len, learner.context]), default=None)
        self.ends = end_tokens(model_of(learner))
        self._folder = Path(os.environ.get("AGENTMW_SERVER_FOLDER") or tempfile.gettempdir()).resolve()
        self._sent: list[Path] = []
        """Adapters that the server may hold, each named as its folder is. The last is the current one."""
        self._first: tuple[Drawn, list[float]] | None = None
        """What the server drew under the first adapter, and our log-probabilities for it then."""
        self._tempered: bool | None = None
        self.close = finalize(
            self, _withdraw_all, self._connection, self._sent if learner.processes.rank == 0 else []
        )

    @contextmanager
    def current(self, *, fresh: bool) -> Iterator[None]:
        if (now := revision(self._learner)) != self._revision:
            self._send()
            self._require_same_model()
            self._revision = now
        yield

    def draw(self, requests: Sequence[Request], *, temperature: float, ends: Collection[int]) -> list[Drawn]:
        completions = Completions(self._connection, self._sent[-1].name)
        if temperature not in (0, 1):
            self._tempered = self._tempered or run(adapters.applies_temperature(completions))
            if not self._tempered:
                raise AgentmwError(
                    f"{self._connection.url} reports log-probabilities from before the temperature. "
                    "Start it with --logprobs-mode processed_logprobs, or sample at temperature 1."
                )
        return run(adapters.draw(completions, requests, temperature, ends))

    def _send(self) -> None:
        """Each adapter has a new name, so the server's prefix cache cannot mix it with an older one."""
        once, connection = self._learner.processes.once, self._connection
        path = once(lambda: self._folder / f"agentmw-{uuid.uuid4().hex}")
        self._sent.append(path)
        self._learner.export(path)
        once(lambda: run(adapters.load(connection, path.name, str(path))))
        while len(self._sent) > 1:
            once(lambda: _withdraw(connection, self._sent[0]))
            del self._sent[0]

    def _require_same_model(self) -> None:
        """A new adapter changes nothing, so only later ones can show that the server applies them."""
        request = Request(PLAIN_IDS, 16, 0)
        (drawn,) = self._learner.processes.once(lambda: self.draw([request], temperature=1, ends=()))
        gap = float("inf")
        if max(drawn.tokens) < model_of(self._learner).config.get_text_config().vocab_size:
            (measured,) = self._learner.measure([Example(request.prompt, drawn.tokens)])
            ours = measured.logprobs.tolist()
            self._require_adapter_applied(drawn, ours)
            gap = _distance(ours, drawn.logprobs)
        if gap > MISMATCH:
            raise AgentmwError(
                f"{self._connection.url} does not serve the model that is being trained: log-probabilities "
                f"differ by {gap:.2f} a token. Serve the same weights: for an adapter, those of its base."
            )

    def _require_adapter_applied(self, drawn: Drawn, ours: list[float]) -> None:
        """vLLM accepts an adapter whose layers it cannot find, and samples from the base model."""
        first, ours_at_first = self._first = self._first or (drawn, ours)
        if drawn.tokens != first.tokens:
            return
        moved = _distance(ours, ours_at_first)
        if moved > NOTICEABLE and _distance(drawn.logprobs, first.logprobs) < moved / 100:
            raise AgentmwError(
                f"{self._connection.url} loads the adapter but ignores it: training has moved "
                f"log-probabilities by {moved:.2f} a token, and the server's have not moved. vLLM 0.32 does "
                "this with Qwen3.5. Use vLLM 0.34 or later, or name no server."
            )


def _distance(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return fmean(abs(a - b) for a, b in zip(ours, theirs, strict=True))


def _withdraw(connection: Connection, path: Path) -> None:
    try:
        run(adapters.unload(connection, path.name))
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _withdraw_all(connection: Connection, paths: list[Path]) -> None:
    for path in paths:
        with suppress(AgentmwError):  # The server has stopped.
            _withdraw(connection, path)
