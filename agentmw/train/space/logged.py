"""SPACE from logs alone: the chunks of recorded runs, tokenised as the policy will meet them."""

import json
import logging
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from agentmw.chunks.skills import Library
from agentmw.errors import AgentmwError
from agentmw.files import replace_file
from agentmw.logs.boundaries import Groups, find_chunks, matches
from agentmw.logs.turns import Turn
from agentmw.models.text.template import Template
from agentmw.train.engine.batches import Example
from agentmw.train.examples import require_well_formed, tokenize
from agentmw.train.progress import tokenising
from agentmw.train.space.induction import induce, skill_cuts, trace_of
from agentmw.train.space.regroup import regroup

logger = logging.getLogger(__name__)

Runs = Sequence[Sequence[Turn]]


@dataclass(frozen=True)
class Chunking:
    max_actions: int
    irreversible: Sequence[str]
    cuts_at_skills: bool = True

    def cut(self, runs: Runs, cuts: Container[Turn] = ()) -> list[Groups]:
        return find_chunks(runs, self.max_actions, irreversible=self.irreversible, cuts=cuts)

    def apart(self, runs: Runs, held_out: Runs, library: Library) -> tuple[list[Groups], list[Groups]]:
        """Held-out runs are cut with the evidence of all, but have no say in how the others are cut."""
        every = [*runs, *held_out]
        cut_by_skills = every if self.cuts_at_skills and library.skills else []
        cuts = {turn for run in cut_by_skills for turn in skill_cuts(library, run)}
        return self.cut(runs, cuts), self.cut(every, cuts)[len(runs) :] if held_out else []

    def warn_of_idle_patterns(self, runs: Runs) -> None:
        for pattern in self.irreversible:
            if not any(matches(turn, [pattern]) for run in runs for turn in run):
                logger.warning(
                    "The pattern %r matches no action that is trained on. Name a tool, or tool:argument.",
                    pattern,
                )


def written_skills(
    chunking: Chunking, runs: Runs, library: Library, model: BaseChatModel, draft: Path, resuming: bool
) -> tuple[Library, int]:
    """The library with the model's skills, and how many were refused.

    They wait in `draft` until training ends. Asked again, the model could write others, and the job would
    then have other chunks and could not resume.
    """
    if not (resuming and draft.exists()):
        chunked, _ = chunking.apart(runs, [], library)
        refused = induce(library, [trace_of(groups) for groups in chunked], model)
        replace_file(draft, json.dumps({**library.to_json(), "refused": refused}))
    try:
        saved = json.loads(draft.read_bytes())
        return Library.from_json(saved), saved["refused"]
    except (AgentmwError, ValueError, KeyError):
        raise AgentmwError(f"{draft} is damaged. Remove it to have the skills written again.") from None


@dataclass
class PreparedChunks:
    runs: list[list[Example]] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """The number of actions in each chunk."""
    left_out: Counter[str] = field(default_factory=Counter)

    def summary(self) -> dict[str, Any]:
        return {
            "runs": len(self.runs),
            "rounds": len(self.sizes),
            "actions": sum(self.sizes),
            "rounds_left_out": dict(self.left_out),
        }


def prepare(
    runs: Sequence[Groups], weights: Sequence[float], template: Template, stepwise: bool, context: int | None
) -> PreparedChunks:
    """A chunk that cannot be learned is counted, never cut."""
    prepared = PreparedChunks()
    for groups, weight in tokenising(zip(runs, weights, strict=True), len(runs)):
        examples = []
        for chunk in regroup(groups, stepwise):
            try:
                require_well_formed(chunk.reply)
                examples.append(tokenize(chunk.prompt, chunk.tools, chunk.reply, template, context, weight))
            except AgentmwError as error:
                prepared.left_out[str(error)] += 1
            else:
                prepared.sizes += [] if chunk.inner else [len(chunk.reply.get("tool_calls", ()))]
        if examples:
            prepared.runs.append(examples)
    return prepared
