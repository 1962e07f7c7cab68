"""Chunks in `create_agent`: queue a reply's calls and release one each turn.

Nothing here runs a tool. Each call takes the agent's ordinary path, so no order of middleware can skip
an approval, and LangGraph checkpoints between calls.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime
from langgraph.types import Command

from agentmw.chunks.keys import key_for, keyed
from agentmw.chunks.rules import (
    Stop,
    StopWhen,
    check_limit,
    check_predicate,
    chunk_id,
    not_run,
    pair,
    stop_after,
    surprises,
    void,
)
from agentmw.chunks.turns import Part, marked, rejoin, split, synthetic
from agentmw.durable import replaced_checkpoints
from agentmw.flow import Call, Flow, arun, run

TRIES = 3
"""How many replies in a row may hold nothing but malformed calls before the agent ends."""


class Queue(TypedDict):
    chunk: str
    released: str | None
    """The id of the call that was released last."""
    waiting: list[Part]
    allowed: int
    """How many of the waiting calls may still run."""
    beyond: str
    """The name of the `Stop` for those past that."""


class ChunkState(AgentState[Any]):
    chunk_queue: NotRequired[Annotated[Queue | None, PrivateStateAttr]]


class ChunkMiddleware(AgentMiddleware[ChunkState, Any, Any]):
    """Runs the calls of one reply in order, and stops at the first failure or rejection."""

    state_schema = ChunkState

    def __init__(self, max_actions: int = 6, *, stop_when: StopWhen | None = None) -> None:
        super().__init__()
        self.max_actions = check_limit(max_actions)
        self._stop_when = check_predicate(stop_when)

    def before_model(self, state: ChunkState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        queue = state.get("chunk_queue")
        if queue and (stop := _stop(queue, state["messages"], self._stop_when)):
            return _close(queue, state["messages"], stop)
        return None

    async def abefore_model(self, state: ChunkState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return self.before_model(state, runtime)

    def after_agent(self, state: ChunkState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """A `return_direct` tool or another middleware can end the agent in the middle of a chunk."""
        queue = state.get("chunk_queue")
        return _close(queue, state["messages"], Stop.DONE) if queue else None

    async def aafter_agent(self, state: ChunkState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return self.after_agent(state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return run(self._turn(request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        return await arun(self._turn(request, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return run(_with_key(request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await arun(_with_key(request, handler))

    def _turn(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Flow[ExtendedModelResponse[Any]]:
        state: Any = request.state
        queue = state.get("chunk_queue")
        if queue and not _stop(queue, state["messages"]):
            response, queue = _release(queue)
        else:
            response, queue = yield from _ask(request, handler, self.max_actions)
        return ExtendedModelResponse(response, Command(update={"chunk_queue": queue}))


def _ask(
    request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any], limit: int
) -> Flow[tuple[ModelResponse[Any], Queue | None]]:
    """The agent ends at a reply with no valid call, so one with only malformed calls is answered here.

    A jump back to the model would skip other middleware's hooks, or overrule their decision to end.
    """
    said: list[Any] = []
    for _ in range(TRIES):
        ask = partial(handler, request.override(messages=rejoin([*request.messages, *said])))
        response, queue = _enqueue((yield Call(ask, ask)), limit)
        said += response.result
        replies = [message for message in response.result if isinstance(message, AIMessage)]
        if not replies or replies[-1].tool_calls or not replies[-1].invalid_tool_calls:
            break
    return replace(response, result=said), queue


def _with_key(request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Flow[Any]:
    config = request.runtime.config
    replaced = yield from replaced_checkpoints(config)
    with keyed(key_for(request.tool_call, None, config, replaced), config):
        return (yield Call(lambda: handler(request), lambda: handler(request)))


def _enqueue(response: ModelResponse[Any], limit: int) -> tuple[ModelResponse[Any], Queue | None]:
    """Keep the reply's first call, and queue the others."""
    at = max((i for i, message in enumerate(response.result) if isinstance(message, AIMessage)), default=None)
    if at is None or not isinstance(reply := response.result[at], AIMessage):
        return response, None
    before, chunk = response.result[:at], chunk_id(reply)
    # The agent answers a structured-output call itself, before any tool has run.
    answered = [result is not None for result in pair(reply.tool_calls, response.result[at:])]
    refused = void(reply)
    if not refused and (len(answered) < 2 or all(answered)):
        return response, None
    if not refused and answered[0]:
        refused = [(call, Stop.PREMATURE) for call in reply.tool_calls]
    if refused:
        return ModelResponse([*before, marked(reply, chunk), *(not_run(*call) for call in refused)]), None
    allowed, beyond = limit, Stop.LIMIT
    if any(answered[:limit]):
        allowed, beyond = answered.index(True), Stop.PREMATURE
    head, waiting = split(reply, chunk)
    released = head.tool_calls[0]["id"]
    queue = Queue(chunk=chunk, released=released, waiting=waiting, allowed=allowed - 1, beyond=beyond.name)
    return ModelResponse([*before, head]), queue


def _release(queue: Queue) -> tuple[ModelResponse[Any], Queue | None]:
    part, *waiting = queue["waiting"]
    rest: Queue = {
        **queue,
        "released": part["call"]["id"],
        "waiting": waiting,
        "allowed": queue["allowed"] - 1,
    }
    return ModelResponse([synthetic([part], queue["chunk"])]), rest if waiting else None


def _last_turn(queue: Queue, messages: Sequence[AnyMessage]) -> tuple[int, AIMessage] | None:
    for at in reversed(range(len(messages))):
        turn = messages[at]
        if isinstance(turn, AIMessage) and [call["id"] for call in turn.tool_calls] == [queue["released"]]:
            return at, turn
    return None


def _stop(queue: Queue, messages: Sequence[AnyMessage], stop_when: StopWhen | None = None) -> Stop | None:
    """Why the next call must not be released, if it must not."""
    if (found := _last_turn(queue, messages)) is None:
        return Stop.SUPERSEDED
    at, turn = found
    since = messages[at + 1 :]
    (result,) = pair(turn.tool_calls, since)
    if result is None or not all(isinstance(message, ToolMessage) for message in since):
        return Stop.SUPERSEDED
    if stop := stop_after(result) or (None if queue["allowed"] else Stop[queue["beyond"]]):
        return stop
    return Stop.SURPRISE if surprises(stop_when, turn.tool_calls[0], result) else None


def _close(queue: Queue, messages: Sequence[AnyMessage], stop: Stop) -> dict[str, Any]:
    """Empty the queue, and answer its calls right after the last one that was released."""
    if (found := _last_turn(queue, messages)) is None:  # the history was rewritten, and the chunk with it
        return {"chunk_queue": None}
    at, turn = found
    end = at + 1
    while end < len(messages) and isinstance(messages[end], ToolMessage):
        end += 1
    closing: list[AnyMessage] = []
    if pair(turn.tool_calls, messages[at:]) == [None]:
        closing.append(not_run(turn.tool_calls[0], Stop.ABANDONED))
    closing.append(synthetic(queue["waiting"], queue["chunk"]))
    closing += [not_run(part["call"], stop) for part in queue["waiting"]]
    if end == len(messages):
        return {"chunk_queue": None, "messages": closing}
    rewritten = [RemoveMessage(REMOVE_ALL_MESSAGES), *messages[:end], *closing, *messages[end:]]
    return {"chunk_queue": None, "messages": rewritten}
