"""The node that runs a reply's tool calls in order."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypedDict

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from agentmw.chunks.durable import inherited, repeat
from agentmw.chunks.keys import key_for, keyed
from agentmw.chunks.rules import (
    Stop,
    StopWhen,
    check_limit,
    check_predicate,
    chunk_id,
    not_run,
    notes,
    pair,
    stop_after,
    surprises,
    void,
)
from agentmw.durable import replaced_checkpoints
from agentmw.envs.perform import perform
from agentmw.envs.protocol import Action, Outcome
from agentmw.envs.source import EnvSource, prepare, resolve
from agentmw.errors import AgentmwError
from agentmw.flow import Flow
from agentmw.messages import text_of
from agentmw.node import Node, in_one_step
from agentmw.runs.emit import emit


class _Finished(TypedDict):
    """An action that ran."""

    call: ToolCall
    result: ToolMessage
    writes: list[Any]
    """What goes into the graph's state: the result, or the `Command`s that carry it."""


class ChunkExecutor(Node):
    """Takes the place of `ToolNode`. Runs the last reply's calls one by one, and stops at the first failure.

    Every call gets a result, and a resume never repeats an action that finished.
    """

    def __init__(self, env: EnvSource, *, max_actions: int = 6, stop_when: StopWhen | None = None) -> None:
        self.source = prepare(env)
        self._max_actions = check_limit(max_actions)
        self._stop_when = check_predicate(stop_when)

    def _flow(self, state: Any, config: RunnableConfig) -> Flow[Any]:
        self._require_key(config, "messages", appends=True)
        reply, since = _last_reply(self._read(state, "messages"))
        if voided := void(reply):
            answers = pair([call for call, _ in voided], since)
            return {
                "messages": [not_run(*v) for v, answer in zip(voided, answers, strict=True) if not answer]
            }

        def remaining(finished: Sequence[_Finished]) -> tuple[list[ToolCall], Stop | None]:
            results = [*since, *(action["result"] for action in _relevant(finished, reply, since))]
            return _remaining(reply.tool_calls, results, self._max_actions)

        def act(finished: list[_Finished], inner: RunnableConfig) -> Flow[tuple[list[_Finished], bool]]:
            calls, stop = remaining(finished)
            if not _goes_on(calls, stop):  # a resume's update answered or removed the paused call
                return [], False
            call = calls[0]
            repeats = reply.tool_calls.count(call) - calls.count(call)
            key = key_for(call, [reply.id, repeats], config, replaced)
            arguments = deepcopy(call["args"])  # a change made in place would pass for a reviewer's edit
            with keyed(key, inner):
                outcome, step = yield from perform(env, Action(call["name"], arguments, call["id"]), inner)
            emit(inner, replace(step, chunk=chunk_id(reply)))
            action = _finish(call, outcome)
            more = _goes_on(*remaining([*finished, action]))
            if more and surprises(self._stop_when, call, action["result"]):
                action["result"].response_metadata.setdefault("agentmw", {})["surprise"] = True
                more = False
            return [action], more

        replaced = yield from replaced_checkpoints(config)
        finished: list[_Finished] = yield from inherited(config, replaced)
        if _goes_on(*remaining(finished)):
            env = resolve(self.source, state)
            finished = yield from repeat(act, finished, config, at_most=self._max_actions)
        calls, stop = remaining(finished)
        finished = _relevant(finished, reply, since)
        writes = [write for action in finished for write in action["writes"]]
        if stop:
            # A router reads the episode's standing from the last message, whichever that is.
            standing = notes(finished[-1]["result"]) if finished else {}
            writes += [not_run(call, stop, **standing) for call in calls]
        if any(isinstance(write, Command) for write in writes):
            return in_one_step(writes, config)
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


def _relevant(
    finished: Sequence[_Finished], reply: AIMessage, since: Sequence[BaseMessage]
) -> list[_Finished]:
    """The finished actions that the reply still waits for. A reviewer may have edited it during a pause."""
    answers = pair(reply.tool_calls, since)
    waiting = [call for call, answer in zip(reply.tool_calls, answers, strict=True) if answer is None]
    kept: list[_Finished] = []
    for action in finished:
        ran = action["call"]
        if ran in waiting:
            waiting.remove(ran)
            kept.append(action)
        elif ran["id"] and any(call["id"] == ran["id"] for call in waiting):
            raise AgentmwError(
                f"The call {ran['id']!r} was edited, but it had already run as {ran['name']}({ran['args']}). "
                "Put it back as it was, or give it a new id to run it a second time."
            )
    return kept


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
    return {"call": call, "result": result, "writes": raw if commands or len(raw) > 1 else [result]}
