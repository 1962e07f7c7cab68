"""Compare middleware on logs, by playing each conversation through an agent whose model is the log."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware

from agentmw.errors import AgentmwError
from agentmw.evaluate.benches import LOGGED, Bench, Player, Result
from agentmw.logs.replay.agent import replay_through
from agentmw.logs.replay.costs import Costing
from agentmw.logs.replay.playback import ASSUMPTIONS, Stage
from agentmw.logs.replay.prices import Price
from agentmw.logs.replay.transcripts import Logs, Transcript
from agentmw.lookahead.policy import LookaheadPolicy, fingerprint, is_policy
from agentmw.lookahead.read_only import named
from agentmw.middleware.lookahead import LookaheadMiddleware
from agentmw.names import imported, is_import
from agentmw.releases.registry import Pointer
from agentmw.runs import Store

MEASURE = "same_writes"
MAX_CONVERSATIONS = 3000
_NO_HURRY = 60.0
"""Seconds for a decision, so that a busy machine does not change a verdict."""


def is_middleware(name: str) -> bool:
    return is_import(name) or is_policy(name)


def on_replay(
    names: Sequence[str], store: Store, unseen: bool, read_only: Sequence[str], price: Price | None
) -> Bench:
    logs = Logs(store.runs(), MAX_CONVERSATIONS)
    logs.require_calls(store.name)
    builders = list(map(_builder, names))
    policies = [LookaheadPolicy.load(name) for name in names if is_policy(name)]
    tools = named(read_only, logs.tools).union(*(policy.rules.read_only for policy in policies))
    stage = Stage(logs, Costing(logs, price), tools)
    by_task: defaultdict[str, list[Transcript]] = defaultdict(list)
    for transcript in logs.transcripts:
        if unseen or not any(fingerprint(transcript.task) in policy.trained_on for policy in policies):
            by_task[transcript.task].append(transcript)
    if not by_task:
        raise AgentmwError(
            f"Every task of {store.name} was used to train one of the two. Record new tasks, or train with "
            "some held out."
        )

    def player(build: Callable[[], list[Any]]) -> Player:
        middleware = build()

        def result(task: str) -> Result:
            bills = [replay_through(middleware, transcript, stage) for transcript in by_task[task]]
            threads = len({transcript.thread for transcript in by_task[task]})
            keys = ("calls", "tokens", "seconds", "dollars")
            means = (sum(getattr(bill, key) for bill in bills) / threads for key in keys)
            return Result(not any(bill.strayed for bill in bills), *means)

        return result

    notes = [*stage.costing.notes, ASSUMPTIONS]
    return Bench(MEASURE, sorted(by_task), lambda: list(map(player, builders)), notes)


def _builder(name: str) -> Callable[[], list[Any]]:
    # A name is still a pointer only if it has no release in use, and then the model takes every turn.
    if name == LOGGED or Pointer.at(name):
        return list
    if is_policy(name):
        return lambda: [LookaheadMiddleware(name, timeout=_NO_HURRY)]
    if not is_import(name):
        raise AgentmwError(
            f"{name} cannot be replayed. Name '{LOGGED}', a look-ahead policy, or middleware as "
            "package.module:name."
        )
    return lambda: _middleware(name)


def _middleware(name: str) -> list[Any]:
    found = imported(name)
    found = found() if callable(found) else found
    listed = list(found) if isinstance(found, list | tuple) else [found]
    if not all(isinstance(each, AgentMiddleware) for each in listed):
        raise AgentmwError(f"{name} must be middleware, a list of it, or a function that returns either.")
    return listed
