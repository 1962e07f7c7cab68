"""One rollout or branch of a graph. If the graph or its reward fails, it is built again and replayed."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from langchain_core.messages import AIMessage

from agentmw.chunks.skills import Library
from agentmw.envs.forking import ReplayDiverged
from agentmw.errors import AgentmwError
from agentmw.messages import Message, plain_messages
from agentmw.models.engine.batch_request import Drawn
from agentmw.models.replies import ai_message, forced_opening, may_call, usage
from agentmw.train.rollouts.asking import Ask
from agentmw.train.rollouts.disposable import Claims
from agentmw.train.rollouts.event_loop import EventLoop
from agentmw.train.rollouts.faults import Failed, Fault
from agentmw.train.rollouts.graphs import GraphRollouts, acted_in
from agentmw.train.rollouts.policy import Episode, SampledPolicy
from agentmw.train.rollouts.record import Cut, Ending, Rollout, SampledTurn
from agentmw.train.rollouts.rewards import UnknownReward, read_reward
from agentmw.train.rollouts.running import Blocked, Running
from agentmw.train.rollouts.tape import Tape

_REMEDY = (
    "Keep clocks and random values out of prompts and tool results. Another LangChain model is replayed only "
    "if it is not streamed and sets no `cache`, and any other user only if they answer an `interrupt`."
)


@dataclass(frozen=True)
class EpisodeRules:
    """What all episodes of a job share."""

    graphs: GraphRollouts
    policy: SampledPolicy
    max_rounds: int
    reward: str | None
    loop: EventLoop = field(default_factory=EventLoop)


@dataclass
class GraphEpisode:
    rules: EpisodeRules
    seed: int
    entry: object
    """Seeds its random numbers."""
    cut: Cut | None = None
    tape: Tape = field(default_factory=Tape)
    skills: Callable[[], Library] = Library
    note: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        self._drawn: dict[int, Drawn] = {}
        self._turns: list[SampledTurn] = []
        """The latest attempt's, from the cut on."""
        self._library = self.skills()

    def try_out(self, claims: Claims) -> None:
        """A graph that may run no tool shows which tools the others must not have."""
        # The episode itself will meet a failure, and count it.
        with closing(self._start(claims, Tape(), trial=True)) as graph, suppress(Failed, Blocked):
            graph.next()

    def play(self, claims: Claims) -> Episode[tuple[Rollout | None, list[Fault]]]:
        """None for a branch that is dropped. A branch holds only its own turns."""
        faults: list[Fault] = []
        furthest, tries = 0, 0
        while True:
            try:
                return (yield from self._attempt(claims)), faults
            except ReplayDiverged as error:
                return None, [*faults, Fault("diverged", str(error))]
            except Blocked:
                self._start_over(keep_latest=True)
            except Failed as failure:
                tries = 1 if self.tape.replies > furthest else tries + 1
                furthest = max(furthest, self.tape.replies)
                if tries > self.rules.graphs.retries:
                    rollout, fault = self._give_up(failure)
                    return rollout, [*faults, fault]
                faults.append(Fault("retries", str(failure)))
                self._start_over(keep_latest=failure.part == "reward")

    def _start_over(self, *, keep_latest: bool) -> None:
        self.tape, self._library = Tape(self.tape.for_retry(keep_latest=keep_latest)), self.skills()

    def _start(self, claims: Claims, tape: Tape, *, trial: bool = False) -> Running:
        graphs, skills = self.rules.graphs, Library() if trial else self._library
        build = partial(graphs.built, seed=self.seed, skills=skills)
        return Running(build, claims, tape, self.rules.loop, graphs.timeout, trial=trial)

    def _attempt(self, claims: Claims) -> Episode[Rollout]:
        self._turns = []
        with closing(self._start(claims, self.tape)) as graph:
            try:
                yield None  # Whenever this graph is at work, the others may be too.
                ending = yield from self._converse(graph)
                graph.stop()
                yield None
                value = graph.reward()
            finally:
                for turn in self._turns:
                    turn.acted = acted_in(turn, graph.results)
        try:
            judged = read_reward(value, self.rules.reward)
        except AgentmwError as error:
            raise Failed("reward", error) from None
        if ending == "answer" and graph.out_of_steps:
            ending = "rounds"
        elif ending == "answer" and self._turns and self.rules.policy.overflowed(self._turns[-1]):
            ending = "context"
        rollout = self._rollout(judged.reward, ending)
        return replace(rollout, won=judged.won, rewards=judged.named, success_unknown=judged.success_unknown)

    def _converse(self, graph: Running) -> Episode[Ending]:
        """Calls are matched to the record by their prompts, since parallel nodes ask in any order."""
        policy, cut, turns = self.rules.policy, self.cut, self._turns
        first, record = (cut.turn, cut.rollout.turns) if cut else (0, [])
        replayed, redrawn = record[:first], policy.resume(cut) if cut else None
        ending: Ending = "answer"
        while ask := graph.next():
            opening = forced_opening(policy.template, ask.tools, ask.choice)
            turn = policy.begin(plain_messages(ask.messages), ask.tools, opening)
            if recorded := next((old for old in replayed if old.prompt == turn.prompt), None):
                replayed.remove(recorded)
                graph.answer(ask, _as_reply(recorded), is_new=False)
                yield None
                continue
            if redrawn and redrawn.prompt == turn.prompt:
                turn, redrawn = redrawn, None
                turns.insert(0, turn)
            elif redrawn and all(old.prompt != turn.prompt for old in record[first:]):
                raise ReplayDiverged(f"{_difference([*replayed, redrawn][0], turn)} {_REMEDY}")
            elif first + len(turns) + bool(redrawn) >= self.rules.max_rounds or not policy.has_room(turn):
                ending = "rounds" if policy.has_room(turn) else "context"
                break
            else:
                turns.append(turn)
            number = first + turns.index(turn) + bool(redrawn)
            repeats, known = sum(earlier.prompt == turn.prompt for earlier in turns), len(self._drawn)
            yield from policy.finish(turn, self.entry, repeats, ask.max_tokens, self._drawn)
            self._read(turn, ask, number)
            graph.answer(ask, _as_reply(turn), is_new=len(self._drawn) > known)
            yield None
        if replayed or redrawn:
            raise ReplayDiverged(f"A replay of the graph ended before it reached the cut. {_REMEDY}")
        return ending

    def _give_up(self, failure: Failed) -> tuple[Rollout | None, Fault]:
        """Only a failure that follows a reply of this episode's own can be the policy's doing."""
        cut, turns, cause = self.cut, self._turns, str(failure)
        replied = bool(turns) and (cut is None or turns[0].prompt == cut.rollout.turns[cut.turn].prompt)
        is_scored = replied and not isinstance(failure.error, UnknownReward)
        reward = self.rules.graphs.reward_after(failure.error) if is_scored else None
        if reward is not None:
            return replace(self._rollout(reward, "failure"), failure=cause), Fault("scored_failures", cause)
        if cut:
            return None, Fault("dropped_branches", cause)
        dropped = replace(self._rollout(0.0, "failure"), failure=cause, dropped=True)
        return dropped, Fault("dropped_rollouts", cause)

    def _rollout(self, reward: float, ending: Ending) -> Rollout:
        note = self.note(self._library) if self.note else None
        return Rollout(self.seed, self._turns, reward, False, ending=ending, note=note)

    def _read(self, turn: SampledTurn, ask: Ask, number: int) -> None:
        def stop_in(text: str) -> int | None:
            return min((text.index(word) for word in ask.stop if word in text), default=None)

        policy = self.rules.policy
        if ask.stop:  # The tokens after a stop word would never have been drawn.
            texts = (policy.template.decode(turn.reply[:n]) for n in range(1, len(turn.reply)))
            kept = next((n for n, text in enumerate(texts, 1) if stop_in(text) is not None), len(turn.reply))
            del turn.reply[kept:], turn.logprobs[kept:]
        text = policy.text(turn)
        if (stop := stop_in(text)) is not None:
            opening = turn.prompt[len(turn.prompt) - turn.forced :]
            starts = (len(policy.template.decode(opening + turn.reply[:n])) for n in range(len(turn.reply)))
            turn.cut_short, turn.unread = False, sum(start >= stop for start in starts)
        turn.message = policy.read(text[:stop], number, ask.tools, calls=may_call(ask.tools, ask.choice))


def _difference(recorded: SampledTurn, seen: SampledTurn) -> str:
    """Shows each from a little before the first character that differs."""
    missing: Message = {}
    for number, (old, new) in enumerate(zip_longest(recorded.messages, seen.messages, fillvalue=missing), 1):
        if old != new:
            same_text = old.get("content") == new.get("content")
            was, now = (str(each if same_text else each.get("content", "")) for each in (old, new))
            same = next((i for i, (a, b) in enumerate(zip_longest(was, now)) if a != b), 0)
            start = max(0, same - 40)
            return (
                f"A replay of the graph differed at message {number}, from the {(old or new)['role']}: the "
                f"record has {was[start : start + 120]!r} and the replay {now[start : start + 120]!r}."
            )
    return "A replay of the graph gave the model other tools than the record has."


def _as_reply(turn: SampledTurn) -> AIMessage:
    reply = ai_message(turn.message).model_copy(deep=True)
    reply.usage_metadata = usage(len(turn.prompt) - turn.forced, turn.forced + len(turn.reply), None)
    return reply
