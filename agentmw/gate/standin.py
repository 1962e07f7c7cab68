"""A policy that may take a turn in place of the agent's model: the gate's small model, or look-ahead."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import ensure_config

from agentmw.releases.following import Follower, cause_of
from agentmw.releases.location import short_name
from agentmw.releases.registry import Release, stamp
from agentmw.runs import metrics
from agentmw.runs.emit import emit
from agentmw.runs.record import Step

logger = logging.getLogger(__name__)

T = TypeVar("T")
Kind = Literal["gate", "lookahead"]

LOOKUP_PREFIX = "ahead"
"""Starts the id of each call that look-ahead makes. Unlike metadata, an id survives any tracer or proxy."""


def is_lookup(call_id: str | None) -> bool:
    return (call_id or "").startswith(f"{LOOKUP_PREFIX}_")


def is_stand_in(step: Step) -> bool:
    """Whether the step is a policy's decision, and so no call to the agent's model."""
    return "gate" in step.meta or "lookahead" in step.meta


def could_act(step: Step) -> bool:
    """Whether a policy was free to take the turn. Sorting runs by whether it did would bias them."""
    note = _note(step)
    return bool(note and not note["shadow"] and note["decision"] not in ("closed", "unavailable", "control"))


def was_unavailable(step: Step) -> bool:
    return _note(step).get("decision") == "unavailable"


def had_no_policy(step: Step) -> bool:
    """As before a first promotion."""
    return _note(step).get("decision") == "closed" and step.policy is None


def _note(step: Step) -> dict[str, Any]:
    return step.meta.get("gate") or step.meta.get("lookahead") or {}


def is_model_call(step: Step) -> bool:
    return step.kind == "model" and step.origin != "synthetic" and not is_stand_in(step)


@dataclass
class StandIn:
    """One turn of a policy. A worker fills it in as it goes, so a slow or failed turn says what it used."""

    kind: Kind
    name: str
    """Of a folder, or of a pointer to such folders."""
    label: str
    """Its short name, for metrics."""
    step: Step = field(init=False)
    note: dict[str, Any] = field(default_factory=dict)
    release: Release | None = None

    def __post_init__(self) -> None:
        self.step = Step(kind="model", name=self.name, committed=False)

    def record(self, reply: AIMessage | None) -> None:
        """Note the decision on the turn's reply, whoever wrote it, and tell any recorder."""
        if self.release and not self.release.is_nothing:
            self.note["release"] = self.release.name
        if reply:
            reply.response_metadata[self.kind] = {**self.note, "policy": self.step.policy}
        if reply and self.release:
            stamp(reply, self.release)
        self.step.meta[self.kind] = self.note
        emit(ensure_config(), self.step)
        metrics.count_decision(
            self.kind, self.label, self.step.policy, self.note["decision"], self.note["shadow"]
        )


class StandInPolicy(Generic[T]):
    """A policy that may be missing, damaged or out of reach, now or later, while the agent goes on."""

    def __init__(self, kind: Kind, policy: str | os.PathLike[str], load: Callable[[str], T]) -> None:
        self._kind, self._follower = kind, Follower(policy, load)
        self._label = short_name(self._follower.address)
        self._warned: set[str] = set()
        self._warning = threading.Lock()

    def start(self) -> None:
        """Load it now, so that the first turn does not wait."""
        if self.load(self.new_turn(), ()) == "closed":
            self.warn(
                f"There is no policy or release in use at {self._follower.name}, so the agent's model takes "
                "every turn until one is promoted."
            )

    def new_turn(self) -> StandIn:
        return StandIn(self._kind, self._follower.name, self._label)

    def load(self, turn: StandIn, messages: Sequence[BaseMessage]) -> T | Literal["closed", "unavailable"]:
        """The policy that the run which ends in `messages` began with, or why there is none."""
        try:
            turn.release = release = self._follower.release(messages)
            return "closed" if release and release.is_nothing else self._follower.load(release)
        except Exception as error:
            self.warn(
                f"Cannot load {self._follower.name}, so the agent's model takes every turn. {cause_of(error)}"
            )
            return "unavailable"

    def warn(self, text: str) -> None:
        """Once, and not at every turn."""
        with self._warning:
            if text not in self._warned and len(self._warned) < 100:
                self._warned.add(text)
                logger.warning("%s", text)


def last_reply(messages: Sequence[Any]) -> AIMessage | None:
    return next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
