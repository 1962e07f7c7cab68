"""The chat model that a graph is built with. It hands each call to the trainer, and waits."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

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


class AskingModel(BaseChatModel):
    _ask: Callable[[Ask], AIMessage] = PrivateAttr()
    _vet: Callable[[Sequence[Any]], None] = PrivateAttr()

    def __init__(self, ask: Callable[[Ask], AIMessage], vet: Callable[[Sequence[Any]], None]) -> None:
        super().__init__(cache=False)
        self._ask, self._vet = ask, vet

    @property
    def _llm_type(self) -> str:
        return "agentmw-rollout"

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        self._vet(tools)
        return self.bind(tools=plain_tools(tools), tool_choice=tool_choice, **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        tools, choice = plain_tools(kwargs.get("tools")), kwargs.get("tool_choice")
        reply = self._ask(Ask(messages, tools, choice, stop or (), kwargs.get("max_tokens")))
        return ChatResult(generations=[ChatGeneration(message=reply)])
