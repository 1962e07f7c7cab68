"""Plain copies of what LangChain passes to a callback. The agent may change the originals afterwards."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, Generation
from langgraph.types import Command

from agentmw.messages import Message, ToolSchema, plain_message, plain_tools, text_of
from agentmw.runs.record import Cost, Tokens
from agentmw.runs.rows import dumps


def snapshot(value: Any) -> Any:
    if isinstance(value, Iterator):  # Serialising it would use it up.
        return repr(value)
    return value if value is None or isinstance(value, str) else json.loads(dumps(value))


def _copy(value: Any) -> Any:
    """Copies containers and shares their strings, which makes comparing with the original quick."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


@dataclass(slots=True)
class _Seen:
    message: BaseMessage
    content: Any
    name: str | None
    calls: Any
    fields: dict[str, Any]
    plain: Message


class Snapshots:
    """Converts only those messages of a prompt that were not, unchanged, in one before."""

    def __init__(self) -> None:
        self._prompt: list[_Seen] = []
        self._tools: tuple[str, list[ToolSchema]] = ("null", [])

    def messages(self, prompt: Sequence[BaseMessage]) -> list[Message]:
        before, now = self._prompt, self._prompt[: len(prompt)]
        stale = [
            index
            for index, seen in enumerate(now)
            if prompt[index] is not seen.message
            or (fields := seen.message.__dict__)["content"] != seen.content
            or fields["name"] != seen.name
            or (seen.calls is not None and fields["tool_calls"] != seen.calls)
        ]
        # A checkpointer gives equal messages as new objects, and trimming moves them.
        by_id = {seen.fields["id"]: seen for seen in before} if len(stale) > 1 else {}
        for index in stale:
            now[index] = _see(prompt[index], by_id)
        now += [_see(message, by_id) for message in prompt[len(now) :]]
        self._prompt = now
        return [seen.plain for seen in now]

    def tools(self, tools: Any) -> list[ToolSchema]:
        known, source = self._tools, dumps(tools)
        if source != known[0]:
            self._tools = known = (source, [_tool(tool) for tool in json.loads(source) or ()])
        return known[1]


def _see(message: BaseMessage, by_id: dict[str | None, _Seen]) -> _Seen:
    known = by_id.get(message.id) if message.id else None
    if known and known.fields == message.__dict__:
        known.message = message
        return known
    fields = _copy(message.__dict__)
    plain = _copy(plain_message(message))
    return _Seen(message, fields["content"], fields["name"], fields.get("tool_calls"), fields, plain)


def _tool(tool: Any) -> ToolSchema:
    try:
        return plain_tools([tool])[0]
    except (ValueError, KeyError):  # A provider's own kind of tool.
        schema: ToolSchema = tool
        return schema


def reply_of(
    generation: Generation, seconds: float
) -> tuple[Message, Cost, Tokens | None, Mapping[str, Any]]:
    """A generation's message, cost, tokens and response metadata."""
    message = generation.message if isinstance(generation, ChatGeneration) else None
    reply = _copy(plain_message(message)) if message else {"role": "assistant", "content": generation.text}
    details = {**(generation.generation_info or {}), **(message.response_metadata if message else {})}
    usage = getattr(message, "usage_metadata", None) or {}
    cached = usage.get("input_token_details", {}).get("cache_read")
    cost = Cost(seconds, usage.get("input_tokens"), usage.get("output_tokens"), cached)
    tokens = getattr(generation, "tokens", None)
    if tokens is None and isinstance(listed := details.get("logprobs"), dict) and listed.get("content"):
        tokens = Tokens(logprobs=[token["logprob"] for token in listed["content"]])
    return reply, cost, tokens, details


def result_of(output: Any, call_id: str | None) -> tuple[Any, str | None]:
    """A tool's result, and the same as text if it reports a failure."""
    if isinstance(output, Command) and isinstance(output.update, dict):
        messages = output.update.get("messages")
        for message in messages if isinstance(messages, list) else [messages]:
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                output = message
    if isinstance(output, ToolMessage):
        failure = text_of(output.content) or "error" if output.status == "error" else None
        return snapshot(output.content), failure
    return snapshot(output), None
