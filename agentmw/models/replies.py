"""Replies and candidates, as LangChain holds them."""

import uuid
from collections.abc import Sequence

from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.outputs import ChatGeneration

from agentmw.errors import AgentmwError
from agentmw.messages import Message, MessageLike, plain_message
from agentmw.runs.record import Tokens


class TokenGeneration(ChatGeneration):
    """Carries token ids to the recorder. On the message, they would be copied into every checkpoint."""

    tokens: Tokens | None = None


def ai_message(reply: Message) -> AIMessage:
    message = AIMessage(reply["content"])
    for call in reply.get("tool_calls", ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        call_id = call["id"] or f"call_{uuid.uuid4().hex[:24]}"
        if isinstance(arguments, dict):
            message.tool_calls.append(tool_call(name=name, args=arguments, id=call_id))
        else:
            error = "The call could not be parsed."
            message.invalid_tool_calls.append(
                invalid_tool_call(name=name, args=arguments, id=call_id, error=error)
            )
    return message


def usage(prompt: int, reply: int, cached: int) -> UsageMetadata:
    return UsageMetadata(
        input_tokens=prompt,
        output_tokens=reply,
        total_tokens=prompt + reply,
        input_token_details={"cache_read": cached},
    )


def plain_candidates(candidates: Sequence[MessageLike]) -> list[Message]:
    if isinstance(candidates, str) or not candidates:
        raise AgentmwError(
            f"`score` needs a list of one or more candidates, but was given {candidates!r:.60}."
        )
    return [plain_message(AIMessage(c) if isinstance(c, str) else c) for c in candidates]
