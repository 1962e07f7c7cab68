"""What a span's attributes mean: OpenTelemetry GenAI in its old and new vocabularies, and OpenInference."""

from collections.abc import Sequence
from typing import Any

from agentmw.logs.importers.dialects import converted, messages_of, request_of, system_of, tools_of
from agentmw.logs.importers.spans import Span, usage_of
from agentmw.logs.importers.values import decoded, first, identifier, mapping
from agentmw.messages import Message

_KIND_KEYS = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
    "langfuse.observation.type",
    "ai.operationId",
)
_MODEL_KINDS = {
    "llm",
    "chat",
    "completion",
    "text_completion",
    "generate_content",
    "generation",
    "dogenerate",
    "dostream",
}
_TOOL_KINDS = {"tool", "execute_tool", "toolcall"}
_RAW_INPUT = ("input.value", "traceloop.entity.input", "langfuse.observation.input")
_RAW_OUTPUT = ("output.value", "traceloop.entity.output", "langfuse.observation.output")
_BLOCKS = ("text", "image", "image_url", "tool_use", "tool_result", "thinking", "function")
_WRAPPERS = {"message", "message_content", "tool_call", "tool"}


def read_attributes(span: Span, attributes: dict[str, Any], events: Sequence[dict[str, Any]] = ()) -> None:
    """Fill in the span's kind and content. An event is its attributes, its body and its `event.name`."""
    span.kind = _kind(attributes)
    if span.kind == "model":
        logged = decoded(attributes.get("events"))
        _read_model(span, attributes, [*events, *(logged if isinstance(logged, list) else ())])
    elif span.kind != "other":
        name = first(attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
        span.name = str(name or span.name.removeprefix("execute_tool "))
        span.call_id = identifier(
            first(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
        )
        span.arguments = first(
            attributes,
            "gen_ai.tool.call.arguments",
            "ai.toolCall.args",
            "gcp.vertex.agent.tool_call_args",
            "tool_arguments",
            *_RAW_INPUT,
        )
        span.result = first(
            attributes,
            "gen_ai.tool.call.result",
            "ai.toolCall.result",
            "gcp.vertex.agent.tool_response",
            "tool_response",
            *_RAW_OUTPUT,
        )


def _kind(attributes: dict[str, Any]) -> Any:
    if (named := first(attributes, *_KIND_KEYS)) is not None:
        kind = str(named).lower().rpartition(".")[2]
        if kind not in ("span", "task"):
            return "model" if kind in _MODEL_KINDS else "tool" if kind in _TOOL_KINDS else "other"
    if "gen_ai.tool.name" in attributes:
        return "tool"
    signs = (
        "gen_ai.request.model",
        "gen_ai.input.messages",
        "gen_ai.prompt.0.role",
        "gen_ai.prompt.0.content",
    )
    return "model" if first(attributes, *signs) else "unknown"


def _read_model(span: Span, attributes: dict[str, Any], events: Sequence[dict[str, Any]]) -> None:
    said: list[Message] = []
    chosen: list[Message] = []
    for event in events:
        name = str(event.get("event.name"))
        if name == "gen_ai.choice":
            chosen += converted(mapping(event.get("message", event)), "assistant")
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            said += converted(event, name.split(".")[1])
        elif name.startswith("gen_ai."):
            attributes = {**event, **attributes}
    indexed = _unflatten(attributes)
    request = (
        first(attributes, "gen_ai.input.messages", "ai.prompt.messages")
        or first(indexed, "llm.input_messages", "gen_ai.prompt", "llm.prompts")
        or said
        or first(attributes, "gen_ai.prompt", "gcp.vertex.agent.llm_request", "llm.prompts", *_RAW_INPUT)
    )
    span.prompt, tools = request_of(request)
    if span.prompt and span.prompt[0]["role"] != "system":
        span.prompt[:0] = system_of(attributes.get("gen_ai.system_instructions"))
    reply = {
        "content": attributes.get("ai.response.text"),
        "tool_calls": attributes.get("ai.response.toolCalls"),
    }
    response = (
        attributes.get("gen_ai.output.messages")
        or first(indexed, "llm.output_messages", "gen_ai.completion")
        or chosen
        or (reply if any(reply.values()) else None)
        or first(attributes, "gen_ai.completion", "gcp.vertex.agent.llm_response", *_RAW_OUTPUT)
    )
    span.replies = messages_of(response, "assistant")
    span.tools = tools or tools_of(
        first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools")
        or [
            mapping(tool).get("json_schema", tool)
            for tool in first(indexed, "llm.tools", "llm.request.functions") or ()
        ]
        or mapping(attributes.get("llm.invocation_parameters")).get("tools")
        or mapping(attributes.get("model_request_parameters")).get("function_tools")
    )
    prefixes = ("gen_ai.usage.", "llm.token_count.", "llm.usage.")
    span.usage = usage_of(
        {key.split(".", 2)[2]: value for key, value in attributes.items() if key.startswith(prefixes)}
    )
    span.usage = span.usage or usage_of(attributes.get("langfuse.observation.usage_details"))
    names = (
        "gen_ai.response.model",
        "llm.model_name",
        "gen_ai.request.model",
        "langfuse.observation.model.name",
    )
    span.name = str(first(attributes, *names) or span.name)


_INDEXED = (
    "gen_ai.prompt",
    "gen_ai.completion",
    "llm.input_messages",
    "llm.output_messages",
    "llm.tools",
    "llm.prompts",
    "llm.request.functions",
)


def _unflatten(attributes: dict[str, Any]) -> dict[str, list[Any]]:
    """Lists from keys such as `llm.input_messages.0.message.role`."""
    trees: dict[str, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(_INDEXED):
            prefix = next(prefix for prefix in _INDEXED if key.startswith(prefix))
            if key == prefix and prefix.startswith("llm.") and isinstance(items := decoded(value), list):
                trees[prefix] = {str(index): _nested(item) for index, item in enumerate(items)}
            elif key[len(prefix) + 1 :][:1].isdigit():
                _put(trees.setdefault(prefix, {}), key[len(prefix) + 1 :], value)
    # Past 128 attributes, an SDK drops the oldest: the start of the prompt. Some lists count from 1.
    return {prefix: _with_lists(tree) for prefix, tree in trees.items() if "0" in tree or "1" in tree}


def _put(tree: dict[str, Any], key: str, value: Any) -> None:
    *path, last = key.split(".")
    for part in path:
        if part not in _WRAPPERS:
            tree = tree.setdefault(part, {})
    tree[last] = (value,)  # Boxed, so that a logged object is not taken for a branch of the tree.


def _nested(item: Any) -> Any:
    """Phoenix exports lists whose items still have dotted keys."""
    if not isinstance(item, dict):
        return (item,)
    tree: dict[str, Any] = {}
    for key, value in item.items():
        if isinstance(value, list):
            value = [_with_lists(_nested(inner)) for inner in value]
        _put(tree, key, value)
    return tree


def _with_lists(tree: Any) -> Any:
    if isinstance(tree, tuple):
        return tree[0]
    if tree and all(map(str.isdigit, tree)):
        return [_with_lists(tree[index]) for index in sorted(tree, key=int)]
    fields = {key: _with_lists(value) for key, value in tree.items()}
    # An attribute cannot hold a list of blocks, so instrumentation writes their JSON.
    if isinstance(content := fields.get("content"), str) and content.startswith('[{"'):
        blocks = decoded(content)
        if isinstance(blocks, list) and all(mapping(block).get("type") in _BLOCKS for block in blocks):
            fields["content"] = blocks
    if name := fields.get("function_call_name"):
        fields["function_call"] = {"name": name, "arguments": fields.get("function_call_arguments_json")}
    return fields
