"""One graph, run in a thread of its own, whose chat model hands each call to the trainer and waits."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeAlias

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.types import StreamMode
from pydantic import PrivateAttr

from agentmw.errors import AgentmwError
from agentmw.messages import ToolSchema, plain_tools
from agentmw.runs.record import new_id
from agentmw.train.rollouts.disposable import Claims, effects_in
from agentmw.train.rollouts.record import checked_reward

Built: TypeAlias = tuple[Any, Any, Callable[[Any], Any]]
Build: TypeAlias = Callable[[BaseChatModel, int], Built | Awaitable[Built]]

_MODES: list[StreamMode] = ["values", "updates"]
"""Only the updates tell of a pause that `interrupt_before` or `interrupt_after` makes."""


class _Halt(BaseException):
    """Stops a graph. Retry policies and `except Exception` let it pass."""


@dataclass(frozen=True)
class Ask:
    messages: list[BaseMessage]
    tools: list[ToolSchema]
    choice: Any
    stop: Sequence[str]
    max_tokens: int | None
    reply: "Future[AIMessage]" = field(default_factory=Future)


class _Model(BaseChatModel):
    _running: "Running" = PrivateAttr()

    @property
    def _llm_type(self) -> str:
        return "agentmw-rollout"

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        self._running.vet(tools)
        return self.bind(tools=plain_tools(tools), tool_choice=tool_choice, **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        tools, choice = plain_tools(kwargs.get("tools")), kwargs.get("tool_choice")
        reply = self._running.ask(Ask(messages, tools, choice, stop or (), kwargs.get("max_tokens")))
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Running(BaseCallbackHandler):
    """The trainer calls `next`, `reward` and `close`. A `trial` stops at its first tool."""

    raise_error = run_inline = True

    def __init__(self, build: Build, seed: int, claims: Claims, *, trial: bool = False) -> None:
        self.results: dict[str, ToolMessage] = {}
        """By the id of the call."""
        self.out_of_steps = False
        self._claims, self._trial = claims, trial
        self._vetted: set[str] = set()
        self._asks: SimpleQueue[Ask | None] = SimpleQueue()
        self._asked: Ask | None = None
        self._ended, self._judged = False, not trial
        self._state: Any = None
        self._reward: Any = None
        self._error: BaseException | None = None
        threading.Thread(target=self._main, args=(build, seed), daemon=True).start()

    def next(self) -> Ask | None:
        """The graph's next model call, or None once it has ended."""
        self._take()
        if self._error:
            raise self._error
        return self._asked

    def reward(self) -> float:
        """Stop the graph if it is still going, and judge the state that it had reached."""
        self._halt()
        if self._error:
            raise self._error
        return checked_reward(self._reward)

    def close(self) -> None:
        self._judged = False
        self._halt()

    def _take(self) -> None:
        self._asked = self._asks.get()
        self._ended = self._asked is None

    def _halt(self) -> None:
        while not self._ended:
            if self._asked and not self._asked.reply.done():
                self._asked.reply.set_exception(_Halt())
            self._take()

    # What follows runs in the graph's threads.

    def ask(self, ask: Ask) -> AIMessage:
        if self._ended:
            raise AgentmwError(
                "This model belongs to a rollout that has ended. Use the one that `build` is given."
            )
        self._see(ask.messages)
        self._asks.put(ask)
        return ask.reply.result()

    def vet(self, parts: Sequence[Any]) -> None:
        with self._refusing():
            self._vetted.update(self._claims.claim(effects_in(parts), self))

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if self._trial or self._error:
            raise _Halt
        with self._refusing():
            if serialized["name"] not in self._vetted and (metadata or {}).get("read_only") is not True:
                raise AgentmwError(
                    f"Training cannot tell whether the tool {serialized['name']!r} is disposable. Make it "
                    "inside the graph's factory and put it in a ToolNode or `bind_tools`, or mark it with "
                    "`read_only`."
                )

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """A graph could catch an ordinary error and go on."""
        try:
            yield
        except AgentmwError as error:
            self._error = error
            raise _Halt from error

    def _main(self, build: Build, seed: int) -> None:
        model = _Model(cache=False)
        model._running = self
        try:
            built = build(model, seed)
            if inspect.isawaitable(built):
                asyncio.run(self._arun(built))
            else:
                self._run(built)
        except _Halt:
            pass
        except BaseException as error:
            self._error = self._error or error
        finally:
            self._asks.put(None)

    def _run(self, built: Built) -> None:
        graph, input, reward, config = self._start(built)
        with self._until_stopped():
            for mode, state in graph.stream(input, config, stream_mode=_MODES):
                self._reach(mode, state)
        if self._judged and not self._error:
            value = reward(self._state)
            self._reward = asyncio.run(value) if inspect.iscoroutine(value) else value

    async def _arun(self, built: Awaitable[Built]) -> None:
        graph, input, reward, config = self._start(await built)
        with self._until_stopped():
            async for mode, state in graph.astream(input, config, stream_mode=_MODES):
                self._reach(mode, state)
        if self._judged and not self._error:
            value = reward(self._state)
            self._reward = await value if inspect.isawaitable(value) else value

    def _start(self, built: Any) -> tuple[Any, Any, Callable[[Any], Any], RunnableConfig]:
        match built:
            case (Pregel() as graph, input, reward) if callable(reward):
                self.vet([graph])
                return graph, input, reward, {"callbacks": [self], "configurable": {"thread_id": new_id()}}
        raise AgentmwError(
            f"The factory must return (compiled graph, input, reward function), but gave {built!r:.100}."
        )

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        try:
            with suppress(_Halt):
                yield
        except GraphRecursionError:
            self.out_of_steps = True

    def _reach(self, mode: str, state: Any) -> None:
        if isinstance(state, dict) and "__interrupt__" in state:
            raise AgentmwError(
                "The graph paused for input, and in training there is nobody to give it. Build it without "
                "interrupts or approval steps."
            )
        if mode == "values":
            self._state = state
            if isinstance(state, dict) and isinstance(state.get("messages"), Sequence):
                self._see(state["messages"])

    def _see(self, messages: Sequence[Any]) -> None:
        self.results |= {m.tool_call_id: m for m in messages if isinstance(m, ToolMessage)}
