"""A logged turn in a model's own tokens, as every trainer learns it."""

from collections.abc import Sequence
from functools import lru_cache

from agentmw.errors import AgentmwError
from agentmw.messages import Message, ToolSchema
from agentmw.models.text.template import Template
from agentmw.train.engine.batches import Example

SPARE_TOKENS = 16
"""Far more than cutting a text inside a word adds to its tokens."""


def tokenize(
    prompt: Sequence[Message],
    tools: Sequence[ToolSchema],
    reply: Message,
    template: Template,
    context: int | None,
    weight: float = 1.0,
) -> Example:
    """The turn as this model would have met and written it."""
    text = template.prompt_text(prompt, tools)
    if context and _begins_too_long(text, template, context):
        raise _too_long(context)
    return fitting(Example(template.encode(text), template.reply(reply), weight), context)


def _begins_too_long(text: str, template: Template, context: int) -> bool:
    """Tries ever longer beginnings. A run's later turns have the same ones, so they cost nothing."""
    size = 2 * context
    while size < len(text):
        if _count(template, text[:size]) > context + SPARE_TOKENS:
            return True
        size += size // 2
    return False


@lru_cache(maxsize=16)
def _count(template: Template, text: str) -> int:
    return len(template.encode(text))


def _too_long(context: int) -> AgentmwError:
    return AgentmwError(f"longer than the model's context of {context} tokens")


def fitting(example: Example, context: int | None) -> Example:
    """One that does not fit is refused, never cut."""
    if context and len(example) > context:
        raise _too_long(context)
    return example


def require_well_formed(reply: Message) -> None:
    """A malformed call is never imitated. A policy gradient keeps it, as it must be able to discourage it."""
    if any(not isinstance(call["function"]["arguments"], dict) for call in reply.get("tool_calls", ())):
        raise AgentmwError("the reply has a malformed call")
