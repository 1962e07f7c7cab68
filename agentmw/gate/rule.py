"""The calibrated rule, which is kept beside the adapter as gate.json."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, ValidationError

from agentmw.errors import AgentmwError
from agentmw.files import replace_file
from agentmw.gate.novelty import novelty, words_of
from agentmw.gate.proposal import Proposal, propose
from agentmw.messages import Message, ToolSchema
from agentmw.models.folders import read_record

FORMAT = 1
FILE = "gate.json"

Decision = Literal[
    "taken", "unsure", "unusable", "reserved", "unfamiliar", "closed", "unavailable", "slow", "failed"
]


class Verdict(NamedTuple):
    decision: Decision
    proposal: Proposal | None = None


class GateRule(BaseModel, frozen=True):
    format: int = FORMAT
    version: str | None
    """Of the weights that were calibrated."""
    threshold: float | None
    """None if no threshold met the error rate."""
    reserved: list[str]
    novelty: float
    words: frozenset[int]
    tasks: list[str]
    """Those that chose the threshold, and so cannot judge it."""
    summary: dict[str, Any]

    @classmethod
    def load(cls, folder: str | Path) -> "GateRule":
        path = Path(folder, FILE)
        if not Path(folder).exists():
            raise AgentmwError(f"There is no folder {folder}. Name a calibrated adapter, or a pointer.")
        if not path.is_file():
            raise AgentmwError(f"{folder} is not a calibrated adapter. Run `agentmw calibrate` on it.")
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] > FORMAT:
                raise AgentmwError(f"{path} has format {saved['format']}, from a newer agentmw. Upgrade.")
            rule = cls.model_validate(saved)
        except (ValueError, ValidationError, KeyError, TypeError):
            raise AgentmwError(f"{path} is damaged. Run `agentmw calibrate` again.") from None
        if rule.version != read_record(str(folder)).get("version"):
            raise AgentmwError(f"{path} was made for other weights. Run `agentmw calibrate` again.")
        return rule

    def save(self, folder: Path) -> None:
        replace_file(folder / FILE, json.dumps(self.model_dump() | {"words": sorted(self.words)}))

    def judge(
        self,
        model: BaseChatModel,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema],
        reserved: Sequence[str] = (),
    ) -> Verdict:
        """Every test but the threshold only takes turns away from the policy, so its bound still holds."""
        if self.threshold is None:
            return Verdict("closed")
        if novelty(words_of(messages), self.words) > self.novelty:
            return Verdict("unfamiliar")
        proposal = propose(model, messages, tools, self.threshold)
        if proposal.confidence <= self.threshold:
            return Verdict("unsure", proposal)
        if not proposal.usable:
            return Verdict("unusable", proposal)
        return Verdict("reserved" if proposal.calls_any([*self.reserved, *reserved]) else "taken", proposal)
