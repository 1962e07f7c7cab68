"""Skills in `create_agent`: the model calls one as a tool, and its actions are released one each turn.

Nothing here runs a tool. Each action takes the agent's ordinary path, so no order of middleware can skip
an approval, and LangGraph checkpoints between actions.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.types import Command
from pydantic import InstanceOf

from agentmw.chunks.skills import Library, Skill, SkillError
from agentmw.chunks.skills.loan import Loan
from agentmw.chunks.skills.reading import Halt
from agentmw.chunks.skills.record import Logged
from agentmw.chunks.skills.replay import next_action
from agentmw.chunks.skills.retrieval import for_agents
from agentmw.chunks.skills.running import Issued, program
from agentmw.chunks.skills.unasked import certain, openings
from agentmw.chunks.skills.usage import PREFIX
from agentmw.envs.protocol import Action
from agentmw.errors import AgentmwError, require_positive
from agentmw.failures import failure_rule, has_failed, result_text
from agentmw.graph.flow import Call, Flow
from agentmw.middleware.turns import Handler, ToolWrapper, hand_over
from agentmw.models.synthetic import new_call_id, synthetic_turn

logger = logging.getLogger(__name__)

STARTED = "The skill's calls and their results follow."
STOPPED = "The skill stopped early. The calls that it made, if any, follow. {reason}"
NOT_LAST = "Not run: a skill must be the last call of its reply."


class Released(TypedDict):
    id: str
    name: str
    args: dict[str, Any]


class SkillRun(TypedDict):
    """A call of a skill, and how far it has got."""

    skill: str
    arguments: dict[str, Any]
    released: list[Released]
    results: list[str]
    """Of all but the last action released. A summary may take them out of the messages."""


def _updated(runs: dict[str, SkillRun], changes: dict[str, Any]) -> dict[str, SkillRun]:
    return {call_id: each for call_id, each in (runs | changes).items() if each is not None}


class SkillsState(AgentState[Any]):
    skill_runs: NotRequired[Annotated[dict[str, SkillRun], PrivateStateAttr, _updated]]
    """The skills that were called and have not ended, in order, by the id of the call."""


class _SkillTool(BaseTool):
    """Checks the arguments. The skill starts only once this has run, so its call can need approval too."""

    skill: InstanceOf[Skill]

    def _run(self, /, **arguments: Any) -> tuple[str, SkillRun]:
        if misfit := self.skill.misfit(arguments):
            raise ToolException(misfit)
        return STARTED, SkillRun(skill=self.skill.name, arguments=arguments, released=[], results=[])


class SkillsMiddleware(ToolWrapper):
    """Offers skills to the model as tools named `skill_NAME`. A skill's actions cost no model call.

    Args:
        library: A `Library`, its file, or a folder that holds `skills.json`. In training, the `skills`
            that a `GraphRollouts` gives its `build`.
        offer: The names of the skills to offer. By default, the best supported of those that use a result.
        max_actions: The most actions that one call of a skill may take.

    Example:
        `create_agent(model, tools, middleware=[SkillsMiddleware("skills.json")])`
    """

    state_schema = SkillsState

    def __init__(
        self,
        library: Library | str | os.PathLike[str],
        *,
        offer: Sequence[str] | None = None,
        max_actions: int = 24,
    ) -> None:
        super().__init__()
        require_positive(max_actions=max_actions)
        failure_rule()  # A bad rule is refused now, and not after an action has run.
        if not isinstance(library, Library):
            library = Library.load(os.fspath(library))
        self._skills, self._max_actions = {skill.name: skill for skill in library.skills}, max_actions
        self._loan = library if isinstance(library, Loan) else None
        self._unasked = self._loan is not None and not self._loan.as_tools
        """In training, skills may go on from the policy's calls in place of being tools."""
        if self._loan:
            offered = [] if self._unasked else library.skills
        else:
            offered = for_agents(library.skills) if offer is None else self._named(offer)
            if library.skills and not offered:  # A rollout without skills gets an empty library.
                logger.warning("No skill is offered. Name some of the library's with `offer`.")
        self.tools = [_as_tool(skill) for skill in offered]
        self._needs = {PREFIX + skill.name: program(skill, self._skills).tools for skill in offered}
        self._warned: set[str] = set()

    def _named(self, offer: Sequence[str]) -> list[Skill]:
        names = [offer] if isinstance(offer, str) else list(dict.fromkeys(offer))
        if unknown := [name for name in names if name not in self._skills]:
            raise AgentmwError(
                f"offer names {unknown[0]!r}, which is not in the library. It has {', '.join(self._skills)}."
            )
        return [self._skills[name] for name in names]

    def _tool_call(self, request: ToolCallRequest, handler: Handler) -> Flow[Any]:
        result = yield from hand_over(handler, request)
        if not (isinstance(result, ToolMessage) and result.name in self._needs and result.artifact):
            return result
        started, result = result.artifact, result.model_copy(update={"artifact": None})
        if (request.state.get("chunk_queue") or {}).get("waiting"):
            # ChunkMiddleware would release the reply's later calls before this one's actions.
            return result.model_copy(update={"content": NOT_LAST, "status": "error"})
        return Command(update={"messages": [result], "skill_runs": {result.tool_call_id: started}})

    def _turn(self, request: ModelRequest[Any], handler: Handler) -> Flow[ExtendedModelResponse[Any]]:
        state: Any = request.state
        available = {_name_of(tool) for tool in request.tools}
        changes: dict[str, SkillRun | None] = {}
        stopped: dict[str, str] = {}
        for call_id, skill_run in (state.get("skill_runs") or {}).items():
            changes[call_id] = None
            try:
                if stopped:
                    raise Halt("The skill before it had stopped.")
                advance = partial(self._advance, call_id, skill_run, state["messages"], available)
                changes[call_id] = advanced = yield from Call(advance)
            except Halt as halt:
                stopped[call_id] = str(halt)
                continue
            if advanced:
                return _release(advanced, changes)
        if self._unasked and not changes and not state.get("chunk_queue"):
            begun = yield from Call(partial(self._carry_on, state["messages"], available))
            if begun:
                call_id, skill_run = begun
                return _release(skill_run, {call_id: skill_run})
        # The model has not seen a skill's result before now, so this rewrites nothing that it has read.
        told = {} if self._unasked else _stop_notices(stopped, state["messages"])
        shown = request.override(
            messages=[told.get(message.id, message) for message in request.messages],
            tools=[tool for tool in request.tools if self._can_run(_name_of(tool), available)],
        )
        response = yield from hand_over(handler, shown)
        update = {"skill_runs": changes, "messages": list(told.values())}
        return ExtendedModelResponse(response, Command(update=update) if changes else None)

    def _carry_on(self, messages: Sequence[AnyMessage], available: set[str]) -> tuple[str, SkillRun] | None:
        """The id of the policy's last call, and a skill that goes on from it, with one action released."""
        done = _succeeded(messages)
        if not done or (call_id := done[-1][0].call_id) != getattr(messages[-1], "tool_call_id", None):
            return None
        for skill, known, overlap in openings(self._skills, done):
            taken = [Released(id=str(one.call_id), name=one.tool, args=one.args) for one, _ in overlap]
            results = [result for _, result in overlap[:-1]]
            begun = SkillRun(skill=skill.name, arguments=known, released=taken, results=results)
            with suppress(Halt):
                if advanced := self._advance(str(call_id), begun, messages, available):
                    return str(call_id), advanced
        return None

    def _advance(
        self, call_id: str, skill_run: SkillRun, messages: Sequence[AnyMessage], available: set[str]
    ) -> SkillRun | None:
        """The run with one more action released, or None at its end. Raises `Halt` if it must stop early."""
        released, results = skill_run["released"], skill_run["results"]
        last = _latest_result(released[-1]["id"] if released else call_id, messages)
        if self._loan:
            self._loan.answered(last)
        if has_failed(last):
            raise Halt("Its last call failed or was rejected.")
        if released:
            results = [*results, result_text(last.content)]
        if (skill := self._skills.get(skill_run["skill"])) is None:
            raise Halt("It is no longer in the library.")
        actions = [Action(call["name"], call["args"]) for call in released]
        done = list(zip(actions, results, strict=True))
        if (issued := self._next(skill, skill_run["arguments"], done)) is None:
            return None
        action: Action | None = issued.action
        if self._unasked:
            code = program(skill, self._skills)
            action = certain(skill, code, len(done), issued.action, _succeeded(messages))
        if action is None:
            raise Halt("Its next action is not certain.")
        if len(released) >= self._max_actions:
            raise Halt(f"It may make only {self._max_actions} calls, and had more to make.")
        if action.tool not in available or action.tool in self._needs:
            raise Halt(f"It asked for {action.tool!r:.80}, which it may not call.")
        following = Released(id=new_call_id(), name=action.tool, args=action.args)
        if self._loan:
            issued = issued._replace(action=replace(action, call_id=following["id"]))
            self._loan.released(skill.name, issued, after=call_id)
        return {**skill_run, "released": [*released, following], "results": results}

    def _next(self, skill: Skill, arguments: dict[str, Any], done: Sequence[Logged]) -> Issued | None:
        if self._loan and (fault := self._loan.usage.fault(skill.name)):
            raise Halt(f"Its code failed: {fault}")
        try:
            return next_action(skill, program(skill, self._skills), arguments, done)
        except SkillError as error:
            logger.warning("The skill %s was stopped: %r", skill.name, error.reason)
            if self._loan:
                self._loan.usage.blame(skill.name, error)
            raise Halt(f"Its code failed: {error.reason}") from None

    def _can_run(self, tool: str, available: set[str]) -> bool:
        missing = sorted(self._needs.get(tool, frozenset()) - available)
        if missing and tool not in self._warned:
            self._warned.add(tool)
            logger.warning("%s is not offered, because the agent has no tool named %s.", tool, missing[0])
        return not missing


def _as_tool(skill: Skill) -> BaseTool:
    schema = skill.parameters
    for parameter in schema["properties"].values():
        if parameter.get("type") == "array":
            parameter["items"] = {}  # OpenAI and Gemini refuse an array without them.
    return _SkillTool(
        skill=skill,
        name=PREFIX + skill.name,
        description=skill.description,
        args_schema=schema,
        response_format="content_and_artifact",
        handle_tool_error=True,
    )


def _name_of(tool: BaseTool | dict[str, Any]) -> str:
    """Empty for a tool that the provider runs, which no skill can call."""
    return tool.name if isinstance(tool, BaseTool) else ""


def _release(skill_run: SkillRun, changes: Mapping[str, SkillRun | None]) -> ExtendedModelResponse[Any]:
    turn = synthetic_turn(skill_run["released"][-1:], {"origin": "synthetic", "skill": skill_run["skill"]})
    return ExtendedModelResponse(ModelResponse([turn]), Command(update={"skill_runs": changes}))


def _succeeded(messages: Sequence[AnyMessage]) -> list[Logged]:
    """Each call that succeeded, with its result."""
    calls = {call["id"]: call for m in messages if isinstance(m, AIMessage) for call in m.tool_calls}
    results = [m for m in messages if isinstance(m, ToolMessage) and not has_failed(m)]
    return [
        (Action(call["name"], call["args"], call["id"]), result_text(result.content))
        for result in results
        if (call := calls.get(result.tool_call_id))
    ]


def _latest_result(call_id: str, messages: Sequence[AnyMessage]) -> ToolMessage:
    for message in reversed(messages):
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            return message
        if not isinstance(message, AIMessage | ToolMessage):
            break
    raise Halt("A new message arrived first.")


def _stop_notices(
    stopped: Mapping[str, str], messages: Sequence[AnyMessage]
) -> dict[str | None, ToolMessage]:
    """The results of the skills that stopped early, rewritten to say why, by the message's id."""
    results = {message.tool_call_id: message for message in messages if isinstance(message, ToolMessage)}
    return {
        result.id: result.model_copy(update={"content": STOPPED.format(reason=reason), "status": "error"})
        for call_id, reason in stopped.items()
        if (result := results.get(call_id))
    }
