"""A small policy in front of the agent's model: it takes the turns that it is sure of."""

import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool

from agentmw.chunks.turns import rejoin
from agentmw.errors import AgentmwError
from agentmw.flow import Call, Flow, arun, run
from agentmw.gate.deadline import Workers
from agentmw.gate.proposal import agree, small_policy
from agentmw.gate.rule import FILE, Rule, Verdict
from agentmw.messages import plain_message, plain_messages, plain_tools
from agentmw.models.promoted import last_two
from agentmw.models.replies import ai_message
from agentmw.runs.emit import emit
from agentmw.runs.pointers import Pointer, Release, stamp
from agentmw.runs.record import Cost, Step, new_id

logger = logging.getLogger(__name__)

WORKERS = 8


@dataclass
class _Turn:
    """A worker fills this in as it goes, so that a slow or failed turn still says what it used."""

    request: ModelRequest[Any]
    started_at: float
    last: bool
    """No other middleware stands between the gate and the model."""
    release: Release | None = None
    version: str | None = None
    prompt: dict[str, Any] | None = None


class GateMiddleware(AgentMiddleware[Any, Any, Any]):
    """`policy` is a calibrated adapter's folder, or a pointer to such folders."""

    def __init__(
        self,
        policy: str | os.PathLike[str],
        *,
        reserved: Sequence[str] = (),
        shadow: bool = False,
        timeout: float = 5.0,
        load: Callable[[str], BaseChatModel] = small_policy,
    ) -> None:
        super().__init__()
        if not (isinstance(timeout, int | float) and 0 < timeout <= threading.TIMEOUT_MAX):
            raise AgentmwError(f"timeout must be a finite number of seconds above 0, but is {timeout!r}.")
        self._policy, self._pointer = os.fspath(policy), Pointer.at(policy)
        self._reserved = [reserved] if isinstance(reserved, str) else list(reserved)
        self._unmatched, self._warned_of_order = set(self._reserved), False
        self._shadow, self._workers = shadow, Workers(WORKERS, timeout)
        self._load = last_two(partial(self._open, load))
        if not self._pointer:
            self._load(self._policy)
        elif release := self._pointer.current():
            self._load(os.fspath(self._pointer.path(release)))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return run(self._turn(request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await arun(self._turn(request, handler))

    def _open(self, load: Callable[[str], BaseChatModel], folder: str) -> tuple[Rule, BaseChatModel] | None:
        """A promotion or a rollback to an adapter without a threshold must not stop a restart."""
        if self._pointer and Path(folder).is_dir() and not Path(folder, FILE).exists():
            logger.warning(
                "The release of %s is not calibrated, so the gate hands over every turn. "
                "Calibrate an adapter, and promote it.",
                self._policy,
            )
            return None
        return Rule.load(folder), load(folder)

    def _turn(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Flow[ModelResponse[Any]]:
        hand_over = Call(lambda: handler(request), lambda: handler(request))
        if not request.tools or request.tool_choice not in (None, "auto") or request.state.get("chunk_queue"):
            response: ModelResponse[Any] = yield hand_over
            return response
        turn = _Turn(request, time.time(), self._is_last(handler))
        judging = self._workers.start(partial(self._judge, turn))
        if self._shadow:
            response = yield hand_over
            verdict = yield from _verdict(judging)
        elif (verdict := (yield from _verdict(judging))).decision == "taken":
            assert verdict.proposal
            # Calibration judged the calls alone, so the policy's words are dropped.
            response = ModelResponse([ai_message(verdict.proposal.reply | {"content": ""})])
            response.result[0].id = new_id()
            response.result[0].name = ensure_config()["metadata"].get("lc_agent_name")
        else:
            response = yield hand_over
        self._record(turn, verdict, response)
        return response

    def _judge(self, turn: _Turn) -> Verdict:
        request, folder = turn.request, self._policy
        if self._pointer:
            release = self._pointer.current(request.messages)
            turn.release = release or self._pointer.nothing
            if not release:
                return Verdict("closed")
            folder = os.fspath(self._pointer.path(release))
        if not (loaded := self._load(folder)):
            return Verdict("closed")
        rule, model = loaded
        turn.version = rule.version
        messages = plain_messages([*filter(None, [request.system_message]), *rejoin(request.messages)])
        answers = _answer_tools(request)
        tools = plain_tools([*request.tools, *answers])
        turn.prompt = {"messages": messages, "tools": tools}
        self._warn_of_idle_patterns([tool.get("function", {}).get("name", "") for tool in tools])
        verdict = rule.judge(model, messages, tools, [*self._reserved, *(tool.name for tool in answers)])
        several = verdict.proposal and len(verdict.proposal.reply.get("tool_calls", ())) > 1
        if verdict.decision == "taken" and several and not turn.last:
            # A later ChunkMiddleware would not see them, and they would all run side by side.
            return Verdict("unusable", verdict.proposal)
        return verdict

    def _is_last(self, handler: Callable[..., Any]) -> bool:
        """LangChain tells a middleware nothing of the others, but the next one's handler has this name."""
        last = getattr(handler, "__name__", None) != "inner_handler"
        if not (last or self._warned_of_order):
            self._warned_of_order = True
            logger.warning(
                "Middleware that is listed after GateMiddleware cannot change the small policy's prompt, "
                "tools or reply. List the gate last."
            )
        return last

    def _warn_of_idle_patterns(self, tools: list[str]) -> None:
        patterns, self._unmatched = self._unmatched, set()
        for pattern in (pattern for pattern in patterns if not matching(tools, pattern)):
            logger.warning("The reserved name %r matches none of the agent's tools: %s.", pattern, tools)

    def _record(self, turn: _Turn, verdict: Verdict, response: ModelResponse[Any]) -> None:
        reply = next((m for m in reversed(response.result) if isinstance(m, AIMessage)), AIMessage(""))
        proposal, acted = verdict.proposal, verdict.decision == "taken" and not self._shadow
        note: dict[str, Any] = {"decision": verdict.decision, "shadow": self._shadow}
        step = Step(
            kind="model", name=self._policy, committed=acted, policy=turn.version, meta={"gate": note}
        )
        step.started_at, step.cost = turn.started_at, proposal.cost if proposal else Cost()
        if turn.release and turn.release.version:
            note["release"] = turn.release.name
        if proposal:
            note["confidence"] = proposal.confidence
        if proposal and proposal.usable:
            step.input, step.tokens = turn.prompt, proposal.tokens
            step.output = plain_message(reply) if acted else proposal.reply
            note |= {} if acted else {"agreed": agree(proposal.reply, plain_message(reply))}
        reply.response_metadata["gate"] = {**note, "policy": turn.version}
        if turn.release:
            stamp(reply, turn.release)
        emit(ensure_config(), step)


def _answer_tools(request: ModelRequest[Any]) -> list[BaseTool]:
    """The tools for structured output, which the agent adds after all middleware. The logs had them too."""
    strategy = request.response_format
    profile = getattr(request.model, "profile", None) or {}
    if isinstance(strategy, AutoStrategy) and not profile.get("structured_output"):
        strategy = ToolStrategy(strategy.schema)
    specs = strategy.schema_specs if isinstance(strategy, ToolStrategy) else []
    return [OutputToolBinding.from_schema_spec(spec).tool for spec in specs]


def _verdict(judging: Call) -> Flow[Verdict]:
    try:
        verdict: Verdict = yield judging
    except TimeoutError:
        return Verdict("slow")
    except Exception as error:
        logger.warning("The small policy failed, and the agent's model takes the turn: %r", error)
        return Verdict("failed")
    return verdict
