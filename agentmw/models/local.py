"""A Hugging Face model in this process, as a LangChain chat model that can also score."""

import logging
import os
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from random import Random
from typing import TYPE_CHECKING, Any, Literal

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import Field, PrivateAttr

from agentmw.errors import AgentmwError, require_extra, require_positive
from agentmw.files import local_path
from agentmw.messages import MessageLike, plain_messages, plain_tools
from agentmw.models.chat import ChatModel
from agentmw.models.engine.trie import shared_length
from agentmw.models.folders import load_tokenizer, read_record
from agentmw.models.replies import (
    TokenGeneration,
    forced_opening,
    may_call,
    plain_candidates,
    read_reply,
    usage,
)
from agentmw.models.scorer import Scores
from agentmw.models.streaming import last_chunk, settled, text_chunk
from agentmw.models.text.grammar import Legal
from agentmw.models.text.sample import SAMPLE
from agentmw.releases.registry import followed
from agentmw.runs.record import Cost, Tokens

if TYPE_CHECKING:
    from agentmw.models.engine.jobs import Constraint
    from agentmw.models.engine.prefixes import Fingerprint
    from agentmw.models.engine.scheduler import Engine
    from agentmw.models.text.template import Template

logger = logging.getLogger(__name__)

_NOT_FOR_A_CALL = {"thinking", "top_p", "top_k", "max_completion_tokens", "response_format"}
"""Other chat models take these with a call, so ignoring one in silence would mislead."""


class TooLong(AgentmwError):
    """The prompt leaves no room for a reply."""


class LocalModel(ChatModel):
    """A Hugging Face model in this process, as a chat model and a `Scorer`. Concurrent calls are batched.

    Args:
        model: A hub name, a model's or adapter's folder, or a pointer.
        max_tokens, temperature: The longest reply, and 0 for greedy decoding. A call can override them.
        seed: Makes sampling repeatable. Concurrent calls need one each, as in `invoke(..., seed=7)`.
        thinking: Whether a reasoning model thinks before it replies. By default only if it was trained to.
        device: By default CUDA, then MPS, then the CPU. Weights are bfloat16 on CUDA devices that have it.
        precision: On a CPU, "full" is float32. "fast" multiplies the MLPs in int8 where it has AVX-512
            VNNI, and warns where it cannot. It loads more slowly, to calibrate. A GPU ignores it.
        cache_bytes: The bound on cached keys and values, beside one copy of the longest sequence so far.
            A single call that needs more gets it, and calls that do not fit together take turns.
        cuda_graphs: Replay passes of up to 256 tokens as CUDA graphs. Each shape is checked against the
            plain pass, and on any doubt a warning is logged and all passes run as usual.
    """

    device: str | None = None
    precision: Literal["full", "fast"] = "full"
    cache_bytes: int = Field(default=2**30, ge=0)
    cuda_graphs: bool = False

    _template: "Template" = PrivateAttr()
    _engine: "Engine" = PrivateAttr()
    _fingerprint: "Fingerprint" = PrivateAttr()
    _seeds: Random = PrivateAttr()
    _context: int | None = PrivateAttr()
    _ends: set[int] = PrivateAttr()
    _policy: str | None = PrivateAttr()
    _vocabulary: Any = PrivateAttr(default=None)

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        require_extra("local", "torch", "transformers", "peft", purpose="LocalModel")
        super().__init__(followed(model), **options)
        from agentmw.models import weights
        from agentmw.models.engine.scheduler import engine_for
        from agentmw.models.text.template import Template

        device = weights.pick_device(self.device)
        if self.cuda_graphs and device.type != "cuda":
            raise AgentmwError(
                f"cuda_graphs needs a CUDA device, but the model is on {device}. Leave it out."
            )
        self._policy = read_record(self.model).get("version")
        self._template = Template(load_tokenizer(self.model), self.thinking)
        network = weights.load_weights(self.model, device)
        self._engine = engine_for(network, self.cache_bytes, cuda_graphs=self.cuda_graphs)
        self._context = weights.context_length(network)
        self._prepare_products()
        self._seeds = Random(self.seed)
        self._ends = {*self._template.ends, *weights.end_tokens(network)}

    def _prepare_products(self) -> None:
        """Give a CPU the fastest linear layers that `precision` allows."""
        from agentmw.models.engine import linears
        from agentmw.models.engine.attention import TreeModel
        from agentmw.models.engine.prefixes import Fingerprint
        from agentmw.models.engine.tree import TokenTree

        model, network = self._engine.model, self._engine.network
        int8 = self.precision == "fast" and model.device.type == "cpu"
        if int8 and not (isinstance(network, TreeModel) and linears.has_mlps(model.base_model)):
            int8 = False
            logger.warning("There is no int8 for this model, so it stays in float32.")
        elif int8 and not linears.has_int8():
            int8 = False
            logger.warning("There is no int8 for this CPU, so it stays in float32.")
        self._fingerprint = Fingerprint.of(model, "int8" if int8 else str(model.dtype))
        if isinstance(network, TreeModel):
            if int8:
                sample = TokenTree.of([self._template.prompt(SAMPLE)[: self._context]])
                linears.quantise_mlps(model.base_model, lambda: network.hidden(sample))
            linears.pack_linears(model.base_model)

    def score(
        self,
        messages: Sequence[MessageLike],
        candidates: Sequence[MessageLike],
        *,
        tools: Sequence[Any] | None = None,
    ) -> Scores:
        """The log-probability of each candidate as the whole reply, given that the reply is one of them."""
        start = time.perf_counter()
        replies = [self._template.reply(candidate) for candidate in plain_candidates(candidates)]
        prompt = self._template.prompt(plain_messages(messages), plain_tools(tools))
        self._require_room(len(prompt), max(map(len, replies)))
        logprobs, cached = self._engine.score(prompt, replies)
        return Scores(logprobs, "exact", Cost(time.perf_counter() - start, len(prompt), 0, cached))

    def save_prefix(
        self,
        path: str | os.PathLike[str],
        messages: Sequence[MessageLike],
        *,
        tools: Sequence[Any] | None = None,
    ) -> int:
        """Compute what many prompts start with and write it to a file. Returns its length in tokens.

        Args:
            path: The file, for `load_prefix`. The messages can be read back from it.
            messages: The first messages of those prompts, such as one system message.
            tools: The tools that they list.
        """
        from agentmw.models.engine.prefixes import save_prefix

        plain, schemas = plain_messages(messages), plain_tools(tools)
        if plain and plain[-1]["role"] in ("user", "tool"):
            tokens = self._template.prompt(plain, schemas)
        else:  # a template may need a user's message, or put the tools in it
            one, other = (self._template.prompt([*plain, *plain_messages([text])], schemas) for text in "A1")
            tokens = one[: shared_length(one, other)]
        if not tokens:
            raise AgentmwError("There is no prefix to save. Pass messages or tools.")
        self._require_room(len(tokens), 1)
        save_prefix(self._engine, self._fingerprint, tokens, local_path(path, "path"))
        return len(tokens)

    def load_prefix(self, path: str | os.PathLike[str]) -> int:
        """Put a saved prefix in the cache. Returns its length in tokens.

        Args:
            path: A file that `save_prefix` wrote, with the same weights and precision.
        """
        from agentmw.models.engine.prefixes import load_prefix

        return load_prefix(self._engine, self._fingerprint, local_path(path, "path"))

    def get_token_ids(self, text: str) -> list[int]:
        """For LangChain's token counts, which would otherwise download GPT-2's tokenizer."""
        return self._template.text(text)

    @property
    def _llm_type(self) -> str:
        return "agentmw-local"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        chosen = self.model_dump(
            include={"model", "max_tokens", "temperature", "thinking"}, exclude_none=True
        )
        precision = {} if self.precision == "full" else {"precision": self.precision}
        return chosen | precision | {"policy": self._policy}

    def _should_stream(self, *, async_api: bool, run_manager: Any = None, **kwargs: Any) -> bool:
        """Not in `invoke`, where LangChain would join the chunks and lose the ids. `_generate` streams."""
        return run_manager is None and super()._should_stream(async_api=async_api, **kwargs)

    def _should_use_protocol_streaming(self, **kwargs: Any) -> bool:
        return False  # for the same reason

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        heard = bool(run_manager) and super()._should_stream(
            async_api=False, run_manager=run_manager, **kwargs
        )
        message_id = f"lc_run--{run_manager.run_id}" if heard else None
        with closing(self._write(messages, stop, kwargs, streamed=heard)) as parts:
            while isinstance(part := next(parts), ChatGenerationChunk):
                part.message.id = message_id
                run_manager.on_llm_new_token(part.text, chunk=part)
        part.message.id = message_id
        return ChatResult(generations=[part])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with closing(self._write(messages, stop, kwargs, streamed=True)) as parts:
            yield from (part for part in parts if isinstance(part, ChatGenerationChunk))

    def _write(
        self,
        messages: list[BaseMessage],
        stop: list[str] | str | None,
        kwargs: dict[str, Any],
        *,
        streamed: bool,
    ) -> Generator[ChatGenerationChunk | TokenGeneration, None, None]:
        """The reply's chunks if it is `streamed`, and then the whole reply."""
        from agentmw.models.engine.jobs import Sampling

        kwargs = {name: value for name, value in kwargs.items() if value is not None}
        if ignored := sorted(kwargs.keys() & _NOT_FOR_A_CALL):
            logger.warning("LocalModel ignores %s in a call.", ", ".join(ignored))
        words = [stop] if isinstance(stop, str) else stop or []
        template, choice = self._template, kwargs.get("tool_choice")
        tools = plain_tools(kwargs.get("tools"))
        prompt = template.prompt(plain_messages(messages), tools)
        legal: Legal | None = kwargs.get("legal")
        forced = [] if legal else forced_opening(template, tools, choice)
        room = self._require_room(len(prompt) + len(forced), 1)
        limit = min(room, kwargs.get("max_tokens") or self.max_tokens)
        require_positive(max_tokens=limit)

        def stop_in(text: str) -> int | None:
            return min((text.index(word) for word in words if word in text), default=None)

        def stopped(tokens: list[int]) -> bool:
            return tokens[-1] in self._ends or (bool(words) and stop_in(template.decode(tokens)) is not None)

        sample = Sampling(
            [*prompt, *forced],
            lambda tokens: stopped(tokens) or len(tokens) >= limit,
            kwargs.get("temperature", self.temperature),
            kwargs.get("seed", self._seeds.getrandbits(64)),
            self._constraint(legal.grammar(template.form, tools)) if legal else None,
            floor=kwargs.get("floor", 0.0),
        )
        sent, syntax = "", template.syntax if may_call(tools, choice) else None
        if streamed:
            with closing(self._engine.stream(sample)) as progress:
                for written in progress:
                    text = template.decode([*forced, *(t for t in written if t not in self._ends)])
                    if new := settled(text[: stop_in(text)], words, syntax)[len(sent) :]:
                        sent += new
                        yield text_chunk(new)
        else:
            self._engine.run([sample])
        reply = [*forced, *sample.tokens]
        text = template.decode(reply[:-1] if reply[-1] in self._ends else reply)
        text = text[: stop_in(text)]
        message = read_reply(template, text, tools, choice)
        message.usage_metadata = usage(len(prompt), len(reply), min(sample.cached, len(prompt)))
        finish = "length" if not stopped(sample.tokens) else "tool_calls" if message.tool_calls else "stop"
        message.response_metadata = {
            "model_name": self.model,
            "policy": self._policy,
            "finish_reason": finish,
        }
        if legal:
            legal.settle(message)
        tokens = Tokens(prompt, reply, [0.0] * len(forced) + sample.logprobs)
        if streamed:
            yield last_chunk(message, sent)
        yield TokenGeneration(message=message, tokens=tokens)

    def _constraint(self, grammar: str) -> "Constraint":
        require_extra("local", "llguidance", purpose="Constrained decoding")
        from agentmw.models.text.constrained import GrammarConstraint, vocabulary

        self._vocabulary = self._vocabulary or vocabulary(self._template)
        return GrammarConstraint(self._vocabulary, grammar)

    def _require_room(self, prompt: int, reply: int) -> int:
        """How many tokens may follow the prompt."""
        room = (self._context or 2**31) - prompt
        if room < reply:
            raise TooLong(
                f"The prompt ({prompt} tokens) and reply ({reply}) do not fit {self.model}'s context of "
                f"{self._context} tokens. Trim or summarise the messages, or use a longer-context model."
            )
        return room
