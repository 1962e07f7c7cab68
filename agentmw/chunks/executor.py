"""The node that runs a reply's tool calls in order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from agentmw.chunks.durable import repeat
from agentmw.chunks.rules import Stop, check_limit, chunk_id, not_run, notes, pair, stop_after, void
from agentmw.envs.perform import perform
from agentmw.envs.protocol import Action, Outcome
from agentmw.envs.source import EnvSource, prepare, resolve
from agentmw.errors import AgentmwError
from agentmw.flow import Flow
from agentmw.messages import text_of
from agentmw.node import Node
from agentmw.runs.emit import emit


class _Finished(TypedDict):
    """An action that ran."""

    result: ToolMessage
    writes: list[Any]
    """What goes into the graph's state: the result, or the `Command`s that carry it."""


class ChunkExecutor(Node):
    """Takes the place of `ToolNode`. Runs the last reply's calls one by one, and stops at the first failure.

    Every call gets a result, and a resume never repeats an action that finished.
    """

    def __init__(self, env_source: EnvSource, *, max_actions: int = 6) -> None:
        self._source = prepare(env_source)
        self._max_actions = check_limit(max_actions)

    def _flow(self, state: Any, config: RunnableConfig) -> Flow[Any]:
        self._require_key(config, "messages", appends=True)
        reply, since = _last_reply(self._read(state, "messages"))
        if voided := void(reply):
            answers = pair([call for call, _ in voided], since)
            return {
                "messages": [not_run(*v) for v, answer in zip(voided, answers, strict=True) if not answer]
            }

        def remaining(finished: Sequence[_Finished]) -> tuple[list[ToolCall], Stop | None]:
            results = [*since, *(action["result"] for action in finished)]
            return _remaining(reply.tool_calls, results, self._max_actions)

        def act(finished: list[_Finished], config: RunnableConfig) -> Flow[tuple[_Finished, bool]]:
            call = remaining(finished)[0][0]
            outcome, step = yield from perform(env, Action(call["name"], call["args"], call["id"]), config)
            emit(config, replace(step, chunk=chunk_id(reply)))
            action = _finish(call, outcome)
            return action, _goes_on(*remaining([*finished, action]))

        finished: list[_Finished] = []
        if _goes_on(*remaining(finished)):
            env = resolve(self._source, state)
            finished = yield from repeat(act, config, at_most=self._max_actions)
        writes = [write for action in finished for write in action["writes"]]
        calls, stop = remaining(finished)
        if stop:
            # A router reads the episode's standing from the last message, whichever that is.
            standing = notes(finished[-1]["result"]) if finished else {}
            writes += [not_run(call, stop, **standing) for call in calls]
        if any(isinstance(write, Command) for write in writes):
            return [write if isinstance(write, Command) else {"messages": [write]} for write in writes]
        return {"messages": writes}


def _last_reply(messages: Sequence[Any]) -> tuple[AIMessage, list[BaseMessage]]:
    """The latest assistant message, and whatever follows it."""
    since: list[BaseMessage] = []
    for item in reversed(messages):
        (message,) = convert_to_messages([item])
        if isinstance(message, AIMessage):
            return message, since[::-1]
        since.append(message)
    raise AgentmwError(
        "ChunkExecutor runs the tool calls of the last assistant message, but the state holds none. "
        "Put it after the node that calls the model."
    )


def _remaining(
    calls: Sequence[ToolCall], messages: Sequence[BaseMessage], limit: int
) -> tuple[list[ToolCall], Stop | None]:
    """The calls that have no result yet, and why the first of them must not run, if it must not.

    A result may come from elsewhere, such as a reviewer's rejection. It counts like any other.
    """
    results = pair(calls, messages)
    waiting = [call for call, result in zip(calls, results, strict=True) if result is None]
    for position, result in enumerate(results):
        if result is None:
            return waiting, Stop.LIMIT if position >= limit else None
        if stop := stop_after(result):
            return waiting, stop
    return waiting, None


def _goes_on(calls: Sequence[ToolCall], stop: Stop | None) -> bool:
    return bool(calls) and stop is None


def _finish(call: ToolCall, outcome: Outcome) -> _Finished:
    raw = outcome.raw or []
    commands = [item for item in raw if isinstance(item, Command)]
    result = ToolMessage(outcome.observation, name=call["name"], tool_call_id=call["id"] or "")
    if len(raw) == 1 and not commands:  # keep its artifact, and its images unless the text was changed
        result.artifact = raw[0].artifact
        if text_of(raw[0].content) == outcome.observation:
            result.content = raw[0].content
    result.status = "error" if outcome.failed else "success"
    done = outcome.done or any(command.goto for command in commands)
    if done or outcome.score is not None:
        result.response_metadata["agentmw"] = {"done": done, "won": outcome.won, "score": outcome.score}
    return {"result": result, "writes": raw if commands or len(raw) > 1 else [result]}
