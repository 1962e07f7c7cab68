"""A reply in pieces, as LangChain streams it. Text goes out as it is written, and tool calls at the end."""

import json
from collections.abc import Sequence

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk

from agentmw.models.text.syntax import Syntax

LONGEST_OPENING = 100
"""Within this many characters, the opening of a call and its tool's name can be told from prose."""


def settled(text: str, stop: Sequence[str], syntax: Syntax | None) -> str:
    """The start of an unfinished reply that will be its content whatever follows.

    `syntax` is that of the calls which it may make.
    """
    text = text.rstrip("\ufffd")  # the first bytes of a character
    end = len(text)
    for word in stop:
        begun = next((size for size in range(len(word), 0, -1) if text.endswith(word[:size])), 0)
        end = min(end, len(text) - begun)
    if syntax:
        recent, signs = range(max(0, len(text) - LONGEST_OPENING), end), syntax.first_characters()
        end = next((at for at in recent if text[at] in signs), end)
        if call := syntax.start.search(text):
            end = min(end, call.start())
    return text[:end].rstrip()  # the space before a call is no part of the content


def text_chunk(text: str) -> ChatGenerationChunk:
    return ChatGenerationChunk(message=AIMessageChunk(content=text))


def last_chunk(reply: AIMessage, sent: str) -> ChatGenerationChunk:
    """All of `reply` but the text that has been `sent`."""
    # LangChain repairs arguments that are cut short. As a JSON string, an invalid call's stay invalid.
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
        for index, call in enumerate([*reply.tool_calls, *reply.invalid_tool_calls])
    ]
    rest = AIMessageChunk(
        content=reply.text[len(sent) :],
        tool_call_chunks=calls,
        usage_metadata=reply.usage_metadata,
        response_metadata=reply.response_metadata,
        chunk_position="last",
    )
    return ChatGenerationChunk(message=rest)
