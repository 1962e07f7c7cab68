"""Look-ahead in a running agent. The middleware and the node are thin shells around this.

Nothing here runs a tool, apart from the opt-in early start. A look-up is a turn that calls tools, which the
agent then runs as it would the model's, so approvals and other middleware see it.
"""

import hashlib
import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest

from agentmw.errors import AgentmwError, require_positive
from agentmw.gate.standin import LOOKUP_PREFIX, StandIn, StandInPolicy, is_lookup
from agentmw.graph.flow import Call, Flow, arun, run
from agentmw.graph.timeouts import Workers
from agentmw.lookahead.early import EarlyStarts, started_this_run
from agentmw.lookahead.history import History
from agentmw.lookahead.policy import Budget, Guess, LookaheadPolicy, likely
from agentmw.lookahead.toolbox import Toolbox
from agentmw.lookahead.view import Histories, note_on, replies_of_run, without_failed_lookups
from agentmw.messages import plain_message, tool_call
from agentmw.models.synthetic import new_call_id, synthetic_turn
from agentmw.releases.copies import digest_of

logger = logging.getLogger(__name__)

Veto: TypeAlias = Callable[[ToolCall, Any], bool]
Ask: TypeAlias = Callable[[list[AnyMessage]], Flow[tuple[Any, AIMessage | None]]]
"""Has the agent's model take the turn on these messages. Gives its response, and the reply in that."""


class Situation(NamedTuple):
    """What the agent's model is about to be given."""

    system: SystemMessage | None
    messages: Sequence[AnyMessage]
    tools: Sequence[BaseTool]
    state: Any


@dataclass
class _Plan:
    decision: str
    """Stands if no guess is likely enough."""
    policy: LookaheadPolicy | None = None
    guesses: list[Guess] = field(default_factory=list)
    left: int = 0
    spent: tuple[int, int] = (0, 0)
    """Look-ups in this turn and in this run."""


class Lookahead:
    """Its arguments are those of `LookaheadMiddleware`."""

    def __init__(
        self,
        policy: str | os.PathLike[str],
        *,
        veto: Veto | None = None,
        max_per_turn: int = Budget().turn,
        max_per_run: int = Budget().run,
        control: float = 0.0,
        shadow: bool = False,
        early_start: float | None = None,
        max_age: float = 30.0,
        timeout: float = 1.0,
    ) -> None:
        require_positive(max_per_turn=max_per_turn, max_per_run=max_per_run, max_age=max_age)
        if not 0 <= control <= 1:
            raise AgentmwError(f"control is a share of threads, from 0 to 1, but is {control!r}. Try 0.1.")
        if early_start is not None and (isinstance(early_start, bool) or not 0 < early_start <= 1):
            raise AgentmwError(f"early_start is a chance above 0, but is {early_start!r}. Try 0.2.")
        if veto is not None and (not callable(veto) or inspect.iscoroutinefunction(veto)):
            raise AgentmwError(
                f"veto must be a plain function of a call and the state, but is {veto!r:.100}."
            )
        self._policy, self._veto = StandInPolicy("lookahead", policy, _versioned), veto
        self._budget, self._control, self._shadow = Budget(max_per_turn, max_per_run), control, shadow
        self._early_start, self._early = early_start, EarlyStarts(max_age)
        self._workers, self._warn = Workers(timeout), self._policy.warn
        self._toolbox, self._histories = Toolbox(self._warn), Histories()
        self._policy.start()

    def turn(self, now: Situation, ask: Ask) -> Flow[tuple[Any, AIMessage | None]]:
        """Gives what `ask` gave, or else None and a turn of look-ups."""
        stand_in, shown = self._policy.new_turn(), without_failed_lookups(now.messages)
        stand_in.step.origin = "synthetic"
        note = stand_in.note
        note.update(decision="control", shadow=self._shadow, control=self._control)
        response: Any = None
        if _draw(now.messages) < self._control:
            response, reply = yield from ask(shown)
            stand_in.record(reply)
            return response, reply
        planning = self._workers.start(partial(self._plan, stand_in, now))
        if self._shadow:
            response, reply = yield from ask(shown)
        plan = yield from self._awaited(planning)
        lookups = self._allowed(plan, plan.policy.threshold if plan.policy else None, plan.left, now)
        note["decision"] = "taken" if lookups else plan.decision
        made = 0 if self._shadow else len(lookups)
        note["spent"] = [plan.spent[0] + made if made else 0, plan.spent[1] + made]
        if lookups:
            note["chances"] = [round(guess.chance, 3) for guess in lookups]
            calls = [tool_call(guess.tool, guess.arguments) for guess in lookups]
            stand_in.step.output = {"role": "assistant", "content": "", "tool_calls": calls}
        if lookups and not self._shadow:
            reply = synthetic_turn([_call(guess) for guess in lookups], {"origin": "synthetic"})
            stand_in.step.output, stand_in.step.committed = plain_message(reply), True
        elif not self._shadow:
            note |= yield from self._start_early(plan, now)
            response, reply = yield from ask(shown)
        stand_in.record(reply)
        return response, reply

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """Keeps a look-up's exception from ending the run, and hands over what was started early."""
        return run(self._tool_call(request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        """The async twin of `wrap_tool_call`."""
        return await arun(self._tool_call(request, handler))

    def _tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Flow[Any]:
        call = request.tool_call
        if self._early_start and (result := (yield from self._early.take(call, request.state))):
            return result
        try:
            return (yield Call(lambda: handler(request), lambda: handler(request)))
        except Exception as error:
            if isinstance(error, GraphBubbleUp) or not is_lookup(call["id"]):
                raise
            logger.info("The look-up %s raised %r. The model is not shown it.", call["name"], error)
            failure = f"Error: {type(error).__name__}: {error}"
            return ToolMessage(failure, name=call["name"], tool_call_id=call["id"], status="error")

    def _plan(self, stand_in: StandIn, now: Situation) -> _Plan:
        if isinstance(loaded := self._policy.load(stand_in, now.messages), str):
            return _Plan(loaded)
        policy, stand_in.step.policy = loaded
        if policy.threshold is None and not self._early_start:
            return _Plan("closed")
        messages = [*filter(None, [now.system]), *now.messages]
        with self._histories.of(messages, policy.rules.read_only) as history:
            return self._guess(policy, history, now)

    def _guess(self, policy: LookaheadPolicy, history: History, now: Situation) -> _Plan:
        # A summary takes look-ups out of the messages, so the replies also carry the count.
        notes = filter(None, map(note_on, replies_of_run(now.messages)))
        this_turn, this_run = next(notes, {}).get("spent", (0, 0))
        history.lookups_this_turn = max(this_turn, history.lookups_this_turn)
        history.lookups_this_run = max(this_run, history.lookups_this_run)
        spent = (history.lookups_this_turn, history.lookups_this_run)
        if not (left := self._budget.left(history)):
            return _Plan("spent", spent=spent)
        return _Plan(
            "unsure", policy, policy.guesses(history, self._toolbox.usable(policy, now.tools)), left, spent
        )

    def _awaited(self, planning: Flow[_Plan]) -> Flow[_Plan]:
        try:
            plan = yield from planning
        except TimeoutError:
            self._warn("Look-ahead ran out of time for a turn, and the agent's model took it.")
            return _Plan("slow")
        except Exception as error:
            self._warn(f"Look-ahead failed, and the agent's model took the turn: {error!r:.200}")
            return _Plan("failed")
        return plan

    def _allowed(self, plan: _Plan, threshold: float | None, limit: int, now: Situation) -> list[Guess]:
        def allowed(guess: Guess) -> bool:
            try:
                if not self._toolbox.fits(guess, now.tools):
                    return False
                return not (self._veto and self._veto(_call(guess), now.state))
            except GraphBubbleUp:
                raise
            except Exception as error:
                self._warn(f"A look-up of {guess.tool} was not made, since checking it raised {error!r:.200}")
                return False

        return likely(plan.guesses, threshold, limit, allowed) if threshold else []

    def _start_early(self, plan: _Plan, now: Situation) -> Flow[dict[str, Any]]:
        if not (self._early_start and plan.policy):
            return {}
        left = min(plan.left, self._budget.run - started_this_run(now.messages))
        guesses, read_only = self._allowed(plan, self._early_start, left, now), plan.policy.rules.read_only
        return (yield from self._early.start(guesses, read_only, now.messages, now.tools, now.state))


def _versioned(folder: str) -> tuple[LookaheadPolicy, str]:
    return LookaheadPolicy.load(folder), digest_of(Path(folder))


def _call(guess: Guess) -> ToolCall:
    return ToolCall(name=guess.tool, args=deepcopy(guess.arguments), id=new_call_id(LOOKUP_PREFIX))


def _draw(messages: Sequence[AnyMessage]) -> float:
    """A number from 0 to 1 that is the same for all of a thread's turns, in every process."""
    thread = ensure_config()["configurable"].get("thread_id")
    opening = next((m.id or m.text for m in messages if isinstance(m, HumanMessage)), None)
    name = str(opening or (messages and messages[0].id)) if thread is None else str(thread)
    return int.from_bytes(hashlib.sha256(f"control {name}".encode(errors="replace")).digest()[:6]) / 2**48
