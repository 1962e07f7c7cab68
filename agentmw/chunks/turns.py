"""A chunk as a row of one-call turns, and back.

`create_agent` runs a reply's calls side by side. Given one call a turn, it runs them in order and every
other middleware sees each. The model must still read what it wrote: one reply, then all its results.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from agentmw.chunks.rules import notes, pair
from agentmw.runs.record import new_id


class Part(TypedDict):
    """One call, with the content blocks that go with it."""

    call: ToolCall
    content: list[Any]


def split(reply: AIMessage, chunk: str) -> tuple[AIMessage, list[Part]]:
    """The reply cut after its first call, and the other calls.

    Some providers repeat each call as a content block, beside signed reasoning. Blocks stay in order, and
    each turn holds its own call's, so the turns are a valid history and rejoin to the very same content.
    """
    first, *others = reply.tool_calls
    parts = [Part(call=call, content=[]) for call in others]
    content = reply.content
    if isinstance(reply.content, list):
        starts = {part["call"]["id"]: part["content"] for part in parts if part["call"]["id"]}
        owner: list[Any] = []
        content = owner
        for block in reply.content:
            if isinstance(block, dict):
                owner = starts.get(block.get("call_id") or block.get("id") or "", owner)
            owner.append(block)
    head = reply.model_copy(update={"content": content, "tool_calls": [first]})
    return marked(head, chunk), parts


def marked(reply: AIMessage, chunk: str) -> AIMessage:
    metadata = {**reply.response_metadata, "agentmw": {**notes(reply), "chunk": chunk}}
    return reply.model_copy(update={"response_metadata": metadata})


def synthetic(parts: Sequence[Part], chunk: str) -> AIMessage:
    return AIMessage(
        [block for part in parts for block in part["content"]] or "",
        id=new_id(),
        tool_calls=[part["call"] for part in parts],
        response_metadata={"agentmw": {"origin": "synthetic", "chunk": chunk}},
    )


def rejoin(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Fold synthetic turns back into the replies that they came from."""
    history: list[AnyMessage] = []
    at = 0
    while at < len(messages):
        reply, at = messages[at], at + 1
        if not isinstance(reply, AIMessage) or not (chunk := notes(reply).get("chunk")):
            history.append(reply)
            continue
        results: list[ToolMessage] = []
        while at < len(messages):
            message = messages[at]
            if isinstance(message, ToolMessage):
                results.append(message)
            elif isinstance(message, AIMessage) and notes(message) == {"origin": "synthetic", "chunk": chunk}:
                reply = _extended(reply, message)
            else:
                break
            at += 1
        # Providers want one result for each call, and a reviewer can answer a call that was already void.
        history += [reply, *filter(None, pair([*reply.tool_calls, *reply.invalid_tool_calls], results))]
    return history


def _extended(reply: AIMessage, turn: AIMessage) -> AIMessage:
    update: dict[str, Any] = {"tool_calls": reply.tool_calls + turn.tool_calls}
    if turn.content:
        update["content"] = [*_blocks(reply), *_blocks(turn)]
    return reply.model_copy(update=update)


def _blocks(message: AIMessage) -> list[Any]:
    if isinstance(message.content, list):
        return message.content
    return [{"type": "text", "text": message.content}] if message.content else []
