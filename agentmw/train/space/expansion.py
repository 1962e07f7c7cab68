"""Rollouts as runs of primitive actions: rewritten into chunks to imitate, and traced to induce skills."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from agentmw.chunks.skills import Library, WithSkills
from agentmw.chunks.skills.loan import Loan
from agentmw.chunks.skills.usage import SkillStep, SkillUsage
from agentmw.envs.protocol import Acted, Environment
from agentmw.logs import turns as logged
from agentmw.logs.boundaries import Groups, matches
from agentmw.messages import Message, text_of, tool_call
from agentmw.models.text.template import Template
from agentmw.runs.record import Step
from agentmw.train.rollouts.policy import call_id
from agentmw.train.rollouts.record import Rollout, SampledTurn
from agentmw.train.space.logged import Chunking
from agentmw.train.space.regroup import rewrite

_STEP = Step(kind="model", name="expansion", origin="synthetic")


@dataclass(frozen=True)
class Played:
    """A rollout's note."""

    category: str = ""
    usage: SkillUsage | None = None
    """None unless the rollout had skills."""

    @classmethod
    def of(cls, given: Environment | Library) -> "Played":
        """From the rollout's environment, or from the skills that its graph was given."""
        category = given.category if isinstance(given, Environment) else ""
        return cls(category, given.usage if isinstance(given, WithSkills | Loan) else None)


def played(rollout: Rollout) -> Played:
    return rollout.note or Played()


class Expansion:
    """A rollout as a log that took one action a turn, with no skill in sight."""

    def __init__(self, rollout: Rollout, *, valid_only: bool = False) -> None:
        self.turns: list[logged.Turn] = []
        self._usage, self._valid_only = played(rollout).usage or SkillUsage(frozenset()), valid_only
        self._acted: dict[logged.Turn, Acted] = {}
        self._starts: set[logged.Turn] = set()
        """Where a reply of the policy's began, or a call of a subskill."""
        self._ends: dict[SampledTurn, logged.Turn] = {}
        """The last turn that each reply became."""
        self._ids = {step.action.call_id for step in chain(*self._usage.steps.values())}
        """Of the policy's calls and the skills'."""
        for sampled in rollout.turns:
            self._ids.update(_call_ids(sampled.message))
            self._ids.update(one.action.call_id for one in chain(*sampled.carried))
            self._add(sampled)

    def as_played(self, chunking: Chunking) -> Groups:
        """A chunk is also split where it is too long, and where an argument came from a result inside it."""
        cuts = self._starts | {turn for turn in self.turns if matches(turn, chunking.irreversible)}
        return logged.chunks(self.turns, chunking.max_actions, cuts)

    def replies(self, groups: Groups, template: Template) -> list[SampledTurn]:
        """The turns that a deployed policy would have taken, had it acted in these chunks."""
        return [
            SampledTurn(
                chunk.prompt,
                chunk.tools,
                template.prompt(chunk.prompt, chunk.tools),
                template.reply(chunk.reply),
                logprobs=[],
                message=chunk.reply,
                acted=[self._acted[turn] for turn in group if turn in self._acted],
            )
            for group, chunk in zip(groups, rewrite(groups), strict=True)
        ]

    def _add(self, sampled: SampledTurn) -> None:
        tools = [tool for tool in sampled.tools if tool["function"]["name"] not in self._usage.offered]
        last, prompt, heard = self._history(sampled)
        if "tool_calls" not in sampled.message:
            self.turns.append(logged.Turn(_STEP, prompt, tools, sampled.message, [], last, heard))
            self._ends[sampled] = self.turns[-1]
            return
        text = sampled.message["content"]
        for step in self._steps(sampled):
            action, outcome, id = step.action, step.outcome, call_id(len(self.turns), 0)
            if self._valid_only and outcome.failed:
                continue
            calls = [tool_call(action.tool, action.args, id)]
            reply = {"role": "assistant", "content": text, "tool_calls": calls}
            call = logged.LoggedCall(action.tool, action.args, id, outcome.observation, outcome.failed)
            self._ends[sampled] = last = logged.Turn(_STEP, prompt, tools, reply, [call], last, heard)
            self.turns.append(last)
            self._acted[last] = Acted(action, text_of(prompt[-1]["content"]), outcome)
            if step.first:
                self._starts.add(last)
            prompt, heard, text = [*prompt, *logged.merged([last])], [], ""

    def _steps(self, sampled: SampledTurn) -> Iterator[SkillStep]:
        """The reply's actions and those that skills took for it. The call of a skill is not an action."""
        first = True
        for acted in sampled.acted:
            is_skill = acted.action.tool in self._usage.offered
            if not is_skill:
                yield SkillStep(acted.action, acted.outcome, first)
            yield from self._usage.steps.get(acted.action.call_id, ())
            first = is_skill

    def _history(self, sampled: SampledTurn) -> tuple[logged.Turn | None, list[Message], list[Message]]:
        """The turn that this reply follows, its prompt, and what others said in between.

        A reply that continues no earlier one, such as a sub-agent's or one after a summary, keeps its prompt.
        """
        for earlier, last in reversed(self._ends.items()):
            size = len(earlier.messages)
            since = sampled.messages[size:]
            # The first message may be a system prompt that changes.
            if sampled.messages[1:size] == earlier.messages[1:] and since and _is_reply(since[0], earlier):
                heard = [message for message in since[1:] if not self._is_rewritten(message)]
                return last, [sampled.messages[0], *last.prompt[1:], *logged.merged([last]), *heard], heard
        return None, sampled.messages, []

    def _is_rewritten(self, message: Message) -> bool:
        """Whether it makes or answers calls of the policy's or a skill's."""
        return not self._ids.isdisjoint(_call_ids(message) or [message.get("tool_call_id", "")])


class Regrouped(NamedTuple):
    expansion: Expansion
    chunks: Groups


def regrouped(
    rollouts: Sequence[Rollout], chunking: Chunking, *, valid_only: bool = False
) -> dict[Rollout, Regrouped]:
    """Each rollout in chunks that end only where a result was needed, as logs are cut.

    Every rollout, won or lost, is evidence of which results vary.
    """
    expansions = [Expansion(rollout, valid_only=valid_only) for rollout in rollouts]
    chunks = chunking.cut([expansion.turns for expansion in expansions])
    return dict(zip(rollouts, map(Regrouped, expansions, chunks), strict=True))


def _is_reply(message: Message, turn: SampledTurn) -> bool:
    if ids := _call_ids(turn.message):
        return ids[0] in _call_ids(message)
    return message["role"] == "assistant" and text_of(message["content"]) == text_of(turn.message["content"])


def _call_ids(message: Message) -> list[str]:
    return [call["id"] for call in message.get("tool_calls", ())]
