"""Runs as conversations that can be played again."""

import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.gate.standin import could_act, is_lookup
from agentmw.logs.replay.keys import call_key
from agentmw.logs.split import TaskGroups
from agentmw.logs.threads import Keep, Source, joined, threads
from agentmw.logs.turns import LoggedCall, Turn, turns
from agentmw.messages import Message, ToolSchema
from agentmw.runs.record import Run, Step, is_misread


@dataclass(frozen=True, eq=False)
class Transcript:
    """The turns of one agent in one thread, each of which continues the one before."""

    task: str
    thread: str
    turns: list[Turn]

    def heard(self, index: int) -> list[Message]:
        """The messages that came before a turn and were neither replies nor results of this transcript."""
        return self.turns[index].heard if index else self.turns[0].prompt

    def calls(self) -> Iterator[LoggedCall]:
        return (call for turn in self.turns for call in turn.calls)


class Logs:
    """The latest `limit` conversations of `runs` that the agent's model played alone, and their tools.

    Where a policy could take turns, the log no longer shows what the model would have asked for.
    """

    def __init__(self, runs: Source, limit: int | None = None, keep: Keep | None = None) -> None:
        self.transcripts: list[Transcript] = []
        self.assisted = 0
        """How many conversations were left out because a policy could take turns in them."""
        self.threads: list[list[Step]] = []
        """The steps of each conversation, left out or not."""
        played: list[tuple[Run, list[Turn]]] = []
        for thread in deque(filter(asks_a_model, threads(runs, keep)), maxlen=limit or None):
            whole = joined(thread)
            self.threads.append(whole.steps)
            if _is_assisted(thread):
                self.assisted += 1
            elif not is_misread(whole) and (spoken := turns(whole)):
                played.append((whole, spoken))
        tasks = TaskGroups(played).task
        for whole, spoken in played:
            self.transcripts += _transcripts(tasks[whole.id], whole.thread or whole.id, spoken)
        self.schemas = {
            tool["function"]["name"]: tool
            for transcript in self.transcripts
            for tool in transcript.turns[0].tools
            if "function" in tool
        }
        self._by_key: dict[str, LoggedCall] = {}
        self._by_tool: defaultdict[str, list[LoggedCall]] = defaultdict(list)
        for call in (call for transcript in self.transcripts for call in transcript.calls()):
            self._by_tool[call.name].append(call)
            self._by_key.setdefault(call_key(call.name, call.arguments), call)
        self.called = {name: len(calls) for name, calls in self._by_tool.items()}
        self._inferred = {name: _inferred_schema(name, calls) for name, calls in self._by_tool.items()}

    @property
    def tools(self) -> set[str]:
        return {*self.schemas, *self.called}

    def require_calls(self, store: str) -> None:
        if not self.transcripts and self.assisted:
            raise AgentmwError(
                f"Look-ahead or a gate could act in every conversation of {store}, so none shows what the "
                "model would have asked for. Leave some threads alone with `control`, or record in shadow."
            )
        if not self.transcripts:
            raise AgentmwError(
                f"{store} has no model call with its prompt and its reply, in a run that passed the checks "
                "of import. Record or import some."
            )
        if not self.called:
            raise AgentmwError(
                f"The conversations of {store} have no tool calls, so no look-up can be saved."
            )

    def tools_of(self, transcript: Transcript) -> list[ToolSchema]:
        """In logs without schemas, a conversation is taken to have had every tool that any called."""
        logged = {
            tool["function"]["name"]: tool
            for turn in (transcript.turns[0], transcript.turns[-1])
            for tool in turn.tools
            if "function" in tool
        }
        unlisted = {call.name: self.schema(call.name) for call in transcript.calls()}
        return list((unlisted | (logged if self.schemas else self._inferred)).values())

    def schema(self, tool: str) -> ToolSchema:
        return self.schemas.get(tool) or self._inferred[tool]

    def similar_call(self, tool: str, key: str) -> LoggedCall | None:
        """The same call in any conversation, or else some other call of the tool."""
        others = self._by_tool.get(tool)
        return self._by_key.get(key) or (others[zlib.crc32(key.encode()) % len(others)] if others else None)


def asks_a_model(thread: Sequence[Run]) -> bool:
    return any(step.kind == "model" for run in thread for step in run.steps)


def _is_assisted(thread: Sequence[Run]) -> bool:
    """Another tracer keeps none of our notes, so the look-ups are also known by their ids."""
    for run in thread:
        if any(could_act(step) or step.meta.get("method") == "predicted" for step in run.steps):
            return True
        prompts = [step.input for step in run.steps if step.kind == "model" and isinstance(step.input, dict)]
        last = prompts[-1].get("messages") if prompts else None
        if isinstance(last, list) and any(is_lookup(message.get("tool_call_id")) for message in last):
            return True
    return False


def _transcripts(task: str, thread: str, spoken: Sequence[Turn]) -> list[Transcript]:
    """A sub-agent, or a branch from an earlier turn, starts a transcript of its own."""
    found: list[Transcript] = []
    ending_in: dict[Turn | None, Transcript] = {}
    for turn in spoken:
        if not (transcript := ending_in.pop(turn.previous, None)):
            found.append(transcript := Transcript(task, thread, []))
        transcript.turns.append(turn)
        ending_in[turn] = transcript
    return found


def _inferred_schema(name: str, calls: Sequence[LoggedCall]) -> ToolSchema:
    given = (call.arguments for call in calls if isinstance(call.arguments, dict))
    names: dict[str, Any] = {key: {} for arguments in given for key in arguments}
    return {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": names}},
    }
