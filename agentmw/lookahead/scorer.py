"""A look-ahead policy as JevSpawn's scorer, for a model that gives no probabilities."""

import asyncio
import math
import os
import time
from collections.abc import Sequence
from typing import Any

from agentmw.gate.proposal import fits, function_tools
from agentmw.logs.replay.keys import call_key
from agentmw.lookahead.history import History
from agentmw.lookahead.policy import Budget, Guess, LookaheadPolicy, likely
from agentmw.lookahead.view import plain_with_status
from agentmw.messages import Message, MessageLike, tool_call
from agentmw.models.replies import plain_candidates
from agentmw.models.scorer import Scores
from agentmw.releases.following import Follower
from agentmw.runs.record import Cost

UNLIKELY = 1e-9


class LookaheadScorer:
    """Scores JevSpawn's actions from logs alone, with no call to a model.

    Likely look-ups share the chance that at least one is wanted. The rest goes to replying in words, which
    leaves the turn to the agent's model. So it never chooses a write.

    Args:
        policy: A folder that `agentmw train lookahead` wrote, or a pointer to such folders.

    Example:
        `create_agent(model, tools, middleware=[JevSpawnMiddleware(LookaheadScorer("lookahead"))])`
    """

    def __init__(self, policy: str | os.PathLike[str]) -> None:
        self._follower = Follower(policy, LookaheadPolicy.load)
        self.model = self._follower.name
        self._policy()

    def suggest(self, messages: Sequence[MessageLike], tools: Sequence[Any] | None) -> list[dict[str, Any]]:
        """Whole calls that a search should consider, so that no model has to write their arguments."""
        return [tool_call(guess.tool, guess.arguments) for guess in self._likely(messages, tools)]

    def score(
        self,
        messages: Sequence[MessageLike],
        candidates: Sequence[MessageLike],
        *,
        tools: Sequence[Any] | None = None,
    ) -> Scores:
        """The log-probability of each of the `candidates` as the reply to `messages`."""
        started, replies = time.perf_counter(), plain_candidates(candidates)
        chances = {guess.key: guess.chance for guess in self._likely(messages, tools)}
        wanted = [_chance(reply, chances) for reply in replies]
        none = math.prod(1 - chance for chance in wanted)
        in_words = [not reply.get("tool_calls") for reply in replies]
        weights = [
            UNLIKELY + (none / sum(in_words) if is_words else chance and (1 - none) * chance / sum(wanted))
            for chance, is_words in zip(wanted, in_words, strict=True)
        ]
        logprobs = (math.log(weight / sum(weights)) for weight in weights)
        return Scores(logprobs, "predicted", Cost(time.perf_counter() - started, 0, 0, 0))

    async def ascore(
        self,
        messages: Sequence[MessageLike],
        candidates: Sequence[MessageLike],
        *,
        tools: Sequence[Any] | None = None,
    ) -> Scores:
        """The async twin of `score`."""
        return await asyncio.to_thread(self.score, messages, candidates, tools=tools)

    def _policy(self) -> LookaheadPolicy:
        return self._follower.load(self._follower.release())

    def _likely(self, messages: Sequence[MessageLike], tools: Sequence[Any] | None) -> list[Guess]:
        policy, schemas = self._policy(), function_tools(tools or ())
        if policy.threshold is None:
            return []
        history = History(policy.rules.read_only, map(plain_with_status, messages))
        names = {schema["function"]["name"] for schema in schemas} or policy.rules.read_only

        def allowed(guess: Guess) -> bool:
            return fits({"name": guess.tool, "arguments": guess.arguments}, schemas)

        return likely(policy.guesses(history, names), policy.threshold, Budget().turn, allowed)


def _chance(reply: Message, chances: dict[str, float]) -> float:
    calls = reply.get("tool_calls", ())
    return math.prod(chances.get(call_key(**call["function"]), 0.0) for call in calls) if calls else 0.0
