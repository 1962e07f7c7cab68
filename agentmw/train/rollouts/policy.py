"""A sampler and a chat template as a policy that takes turns, in many episodes side by side."""

import hashlib
import math
from array import array
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import TypeAlias, TypeVar

from agentmw.errors import AgentmwError, require_positive
from agentmw.messages import Message, ToolSchema
from agentmw.models.engine.batch_request import Drawn, Request, Sampler
from agentmw.models.text.template import Template
from agentmw.train.rollouts.prompts import Prompts
from agentmw.train.rollouts.record import Cut, SampledTurn

T = TypeVar("T")

Episode: TypeAlias = Generator[Request | None, Drawn, T]
"""Yields each request and is sent what was drawn. Yielding None lets the other episodes go on first."""


def call_id(turn: int, call: int) -> str:
    """The same in every rollout, so that equal histories are equal prompts. Mistral wants 9 characters."""
    return f"t{turn:04}c{call:03}"


class SampledPolicy:
    def __init__(self, sampler: Sampler, template: Template, max_tokens: int) -> None:
        require_positive(max_tokens=max_tokens)
        self.sampler, self.template, self.max_tokens = sampler, Prompts(template), max_tokens
        self.ends = sampler.ends | template.ends
        self._context = sampler.context or 2**31

    def begin(
        self, messages: list[Message], tools: Sequence[ToolSchema], opening: Sequence[int] = ()
    ) -> SampledTurn:
        """A turn that has its prompt and no reply yet."""
        prompt = [*self.template.prompt(messages, tools), *opening]
        return SampledTurn(messages, tools, prompt, [], [], {}, forced=len(opening))

    def resume(self, cut: Cut) -> SampledTurn:
        """A turn that has what the cut keeps of its reply."""
        turn = cut.rollout.turns[cut.turn]
        reply, logprobs = turn.reply[: cut.token], turn.logprobs[: cut.token]
        if cut.swap:
            reply, logprobs = [*reply, cut.swap.token], [*logprobs, cut.swap.logprob]
        return SampledTurn(turn.messages, turn.tools, turn.prompt, reply, logprobs, {}, forced=turn.forced)

    def has_room(self, turn: SampledTurn) -> bool:
        return len(turn.prompt) + len(turn.reply) < self._context

    def overflowed(self, turn: SampledTurn) -> bool:
        """Whether the reply was cut off by the end of the context."""
        return not self.has_room(turn) and turn.reply[-1] not in self.ends

    def finish(
        self,
        turn: SampledTurn,
        entry: object,
        repeats: int = 1,
        max_tokens: int | None = None,
        earlier: dict[int, Drawn] | None = None,
    ) -> Episode[None]:
        """Draw the rest of the reply. What it already has counts against the limit.

        The seed comes from the entry and the prompt, which is asked for the `repeats`th time. `earlier`
        keeps each draw by its seed, so that a retry draws nothing twice.
        """
        source = repr((entry, repeats)).encode() + array("q", turn.prompt).tobytes()
        seed = int.from_bytes(hashlib.blake2b(source, digest_size=8).digest()) >> 1
        limit = min(max_tokens or self.max_tokens, self.max_tokens, self._context - len(turn.prompt))
        if not turn.reply or (turn.reply[-1] not in self.ends and len(turn.reply) < limit):
            earlier = {} if earlier is None else earlier
            if seed not in earlier:
                earlier[seed] = yield Request(turn.prompt + turn.reply, max(1, limit - len(turn.reply)), seed)
            turn.reply += earlier[seed].tokens
            turn.logprobs += earlier[seed].logprobs
        turn.cut_short = self.has_room(turn) and turn.reply[-1] not in self.ends

    def text(self, turn: SampledTurn) -> str:
        reply = turn.reply[:-1] if turn.reply[-1] in self.ends else turn.reply
        return self.template.decode(turn.prompt[len(turn.prompt) - turn.forced :] + reply)

    def read(self, text: str, number: int, tools: Sequence[ToolSchema], *, calls: bool) -> Message:
        """The reply of turn `number` as LangChain would hold it, which puts unparsed calls last."""
        message: Message = (
            self.template.read(text, tools) if calls else {"role": "assistant", "content": text}
        )
        if found := message.pop("tool_calls", None):
            found.sort(key=lambda call: not isinstance(call["function"]["arguments"], dict))
            message["tool_calls"] = [{**call, "id": call_id(number, j)} for j, call in enumerate(found)]
        return message

    def play(self, episodes: Sequence[Episode[T]], temperature: float) -> list[T]:
        """Run the episodes to their ends, with one batch for each round."""
        if not 0 <= temperature < math.inf:
            raise AgentmwError(f"temperature must be 0 or more, but is {temperature!r}.")
        results: dict[int, T] = {}
        answers: dict[int, Drawn | None] = dict.fromkeys(range(len(episodes)))
        requests: dict[int, Request] = {}
        with ExitStack() as stack:
            for episode in episodes:
                stack.enter_context(closing(episode))
            while answers:
                ready, answers = answers, {}
                for i, drawn in ready.items():
                    try:
                        request = next(episodes[i]) if drawn is None else episodes[i].send(drawn)
                    except StopIteration as stop:
                        results[i] = stop.value
                        continue
                    if request is None:
                        answers[i] = None
                    else:
                        requests[i] = request
                if requests and not answers:
                    batch = self.sampler.draw([*requests.values()], temperature=temperature, ends=self.ends)
                    answers, requests = dict(zip(requests, batch, strict=True)), {}
        return [results[i] for i in range(len(episodes))]
