"""The chat model that a graph is built with. It hands each call to the trainer, and waits."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from pydantic import PrivateAttr

from agentmw.messages import ToolSchema, plain_tools


@dataclass(frozen=True, eq=False)
class Ask:
    messages: list[BaseMessage]
    tools: list[ToolSchema]
    choice: Any
    stop: Sequence[str]
    max_tokens: int | None
    reply: "Future[AIMessage]" = field(default_factory=Future)


class Listener(Protocol):
    def ask(self, ask: Ask, *, blocking: bool) -> "Future[AIMessage]": ...

    def vet(self, parts: Sequence[Any]) -> None: ...


class AskingModel(BaseChatModel):
    _listener: Listener = PrivateAttr()

    def __init__(self, listener: Listener) -> None:
        super().__init__(cache=False)
        self._listener = listener

    @property
    def _llm_type(self) -> str:
        return "agentmw-rollout"

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        self._listener.vet(tools)
        return self.bind(tools=plain_tools(tools), tool_choice=tool_choice, **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        reply = self._listener.ask(_ask_for(messages, stop, kwargs), blocking=True)
        return ChatResult(generations=[ChatGeneration(message=reply.result())])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        reply = self._listener.ask(_ask_for(messages, stop, kwargs), blocking=False)
        return ChatResult(generations=[ChatGeneration(message=await asyncio.wrap_future(reply))])


def _ask_for(messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any]) -> Ask:
    tools, choice = plain_tools(options.get("tools")), options.get("tool_choice")
    ask = Ask(messages, tools, choice, stop or (), options.get("max_tokens"))
    ask.reply.set_running_or_notify_cancel()  # The trainer answers even if the caller has given up.
    return ask
