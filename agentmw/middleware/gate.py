"""A small policy in front of the agent's model: it takes the turns that it is sure of."""

import logging
import os
from collections.abc import Callable, Sequence
from fnmatch import filter as matching
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool

from agentmw.chunks.turns import rejoin
from agentmw.gate.proposal import agree, function_tools, small_policy
from agentmw.gate.rule import FILE, GateRule, Verdict
from agentmw.gate.standin import StandIn, StandInPolicy, last_reply
from agentmw.graph.flow import Flow
from agentmw.graph.internals import is_innermost
from agentmw.graph.timeouts import Workers
from agentmw.messages import plain_message, plain_messages
from agentmw.middleware.turns import Handler, TurnTaker, hand_over, is_open
from agentmw.models.replies import ai_message
from agentmw.models.synthetic import synthetic_turn
from agentmw.releases.registry import is_copy

logger = logging.getLogger(__name__)


class GateMiddleware(TurnTaker):
    """Lets a small policy make the tool calls that it is sure of, in place of the agent's model.

    List it last, so that it sees the tools and the prompt that the model would. While the policy is missing
    or cannot be loaded, a warning is logged and the agent goes on without it.

    Args:
        policy: A calibrated adapter's folder, or a pointer to such folders, which need not exist yet.
        reserved: Tools that only the agent's model may call, beside those reserved at calibration.
            Wildcards work.
        shadow: Only record what the policy would have done. The turn waits for both models.
        timeout: Seconds to wait for the policy. While eight overdue calls run on, no more are started.
        load: Turns the folder into a chat model with log-probabilities, such as a `ServedModel`.
    """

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
        self._reserved = [reserved] if isinstance(reserved, str) else list(reserved)
        self._unmatched, self._warned_of_order = set(self._reserved), False
        self._shadow, self._workers = shadow, Workers(timeout)
        self._policy = StandInPolicy("gate", policy, partial(_open, load))
        self._policy.start()

    def _turn(self, request: ModelRequest[Any], handler: Handler) -> Flow[ModelResponse[Any]]:
        ask = hand_over(handler, request)
        if not is_open(request):
            response: ModelResponse[Any] = yield from ask
            return response
        stand_in = self._policy.new_turn()
        judging = self._workers.start(partial(self._judge, stand_in, request, self._is_last(handler)))
        if self._shadow:
            response = yield from ask
            verdict = yield from _verdict(judging)
        elif (verdict := (yield from _verdict(judging))).decision == "taken":
            assert verdict.proposal
            # Calibration judged the calls alone, so the policy's words are dropped.
            response = ModelResponse([synthetic_turn(ai_message(verdict.proposal.reply).tool_calls)])
        else:
            response = yield from ask
        self._record(stand_in, verdict, last_reply(response.result) or AIMessage(""))
        return response

    def _judge(self, stand_in: StandIn, request: ModelRequest[Any], is_last: bool) -> Verdict:
        loaded = self._policy.load(stand_in, request.messages) or "closed"
        if isinstance(loaded, str):
            return Verdict(loaded)
        rule, model = loaded
        stand_in.step.policy = rule.version
        messages = plain_messages([*filter(None, [request.system_message]), *rejoin(request.messages)])
        answers = _answer_tools(request)
        tools = function_tools([*request.tools, *answers])
        self._warn_of_idle_patterns([tool["function"]["name"] for tool in tools])
        verdict = rule.judge(model, messages, tools, [*self._reserved, *(tool.name for tool in answers)])
        if verdict.proposal and verdict.proposal.usable:
            stand_in.step.input = {"messages": messages, "tools": tools}
        several = verdict.proposal and len(verdict.proposal.reply.get("tool_calls", ())) > 1
        if verdict.decision == "taken" and several and not is_last:
            # A later ChunkMiddleware would not see them, and they would all run side by side.
            return Verdict("unusable", verdict.proposal)
        return verdict

    def _is_last(self, handler: Callable[..., Any]) -> bool:
        last = is_innermost(handler)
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

    def _record(self, stand_in: StandIn, verdict: Verdict, reply: AIMessage) -> None:
        step, note, proposal = stand_in.step, stand_in.note, verdict.proposal
        step.committed = verdict.decision == "taken" and not self._shadow
        note.update(decision=verdict.decision, shadow=self._shadow)
        if proposal:
            step.cost, note["confidence"] = proposal.cost, proposal.confidence
        if proposal and proposal.usable:
            step.output = plain_message(reply) if step.committed else proposal.reply
            step.tokens = proposal.tokens
            note |= {} if step.committed else {"agreed": agree(proposal.reply, plain_message(reply))}
        stand_in.record(reply)


def _open(load: Callable[[str], BaseChatModel], folder: str) -> tuple[GateRule, BaseChatModel] | None:
    """A release may be a baseline that was never calibrated. That is no fault, and closes the gate."""
    if is_copy(Path(folder)) and Path(folder).is_dir() and not Path(folder, FILE).exists():
        logger.warning(
            "The release %s is not calibrated, so the gate hands over every turn. "
            "Calibrate an adapter, and promote it.",
            folder,
        )
        return None
    return GateRule.load(folder), load(folder)


def _answer_tools(request: ModelRequest[Any]) -> list[BaseTool]:
    """The tools for structured output, which the agent adds after all middleware. The logs had them too."""
    strategy = request.response_format
    profile = getattr(request.model, "profile", None) or {}
    if isinstance(strategy, AutoStrategy) and not profile.get("structured_output"):
        strategy = ToolStrategy(strategy.schema)
    specs = strategy.schema_specs if isinstance(strategy, ToolStrategy) else []
    return [OutputToolBinding.from_schema_spec(spec).tool for spec in specs]


def _verdict(judging: Flow[Verdict]) -> Flow[Verdict]:
    try:
        return (yield from judging)
    except TimeoutError:
        return Verdict("slow")
    except Exception as error:
        logger.warning("The small policy failed, and the agent's model takes the turn: %r", error)
        return Verdict("failed")
