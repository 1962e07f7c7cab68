"""Logged runs as trajectories with advantages, using only what is sound without an environment."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.logs.turns import Turn
from agentmw.models.text.template import Template
from agentmw.train.advantages import imitation_weight, logged_advantages
from agentmw.train.appo.branching import z_scores
from agentmw.train.appo.credit import RolloutBranch, base_advantages
from agentmw.train.appo.forks import Fork, Logged
from agentmw.train.appo.trajectory import Credited, Trajectory
from agentmw.train.engine.batches import Example
from agentmw.train.examples import fitting, require_well_formed, tokenize
from agentmw.train.progress import tokenising

NO_LOGPROBS = "no log-probabilities for this model's tokens"


@dataclass
class PreparedTrajectories:
    runs: list[Credited] = field(default_factory=list)
    baselines: Counter[str] = field(default_factory=Counter)
    forks: Counter[str] = field(default_factory=Counter)
    runs_left_out: Counter[str] = field(default_factory=Counter)
    rounds_left_out: Counter[str] = field(default_factory=Counter)

    def summary(self) -> dict[str, Any]:
        return {key: len(value) if key == "runs" else dict(+value) for key, value in vars(self).items()}


def prepare(
    logged: Sequence[Logged], template: Template, context: int | None, *, ratios: bool
) -> PreparedTrajectories:
    prepared = PreparedTrajectories()
    own = _within_tasks(logged, prepared) if ratios else _against_baselines(logged, prepared)
    of_forks = _fork_advantages(logged, prepared)
    for run, advantage in tokenising(own.items(), len(own)):
        examples, behaviour = {}, []
        for number, turn in enumerate(run.turns):
            try:
                example = tokenize(turn.prompt, turn.tools, turn.reply, template, context)
                if ratios:
                    example, logprobs = _as_sampled(turn, example.prompt, context)
                    behaviour += logprobs
                else:
                    require_well_formed(turn.reply)
                examples[number] = example
            except AgentmwError as error:
                prepared.rounds_left_out[str(error)] += 1
        trajectory = Trajectory(examples.values())
        branches = [RolloutBranch(_shared(run, fork, examples), value) for fork, value in of_forks[run]]
        advantages = base_advantages(advantage, len(trajectory), branches)
        if not ratios:
            advantages = [imitation_weight(value) for value in advantages]
        if any(advantages):
            prepared.runs.append(Credited(trajectory, advantages, behaviour if ratios else None))
        else:
            prepared.runs_left_out["no advantage" if examples else "no usable round"] += 1
    return prepared


def _as_sampled(turn: Turn, prompt: list[int], context: int | None) -> tuple[Example, list[float]]:
    """The logged ids, since a ratio is of the tokens that were drawn. An equal prompt shows they are ours."""
    tokens = turn.step.tokens
    if not (tokens and tokens.reply and tokens.logprobs and tokens.prompt == prompt):
        raise AgentmwError(NO_LOGPROBS)
    # An opening that was written for the model is logged as certain, and was no choice of the policy's.
    forced = len(list(takewhile(lambda logprob: logprob == 0, tokens.logprobs[:-1])))
    if turn.step.origin != "sampled" or len(tokens.reply) != len(tokens.logprobs):
        raise AgentmwError(NO_LOGPROBS)
    example = Example(prompt + tokens.reply[:forced], tokens.reply[forced:])
    return fitting(example, context), tokens.logprobs[forced:]


def _against_baselines(logged: Sequence[Logged], prepared: PreparedTrajectories) -> dict[Logged, float]:
    """Imitation needs no group: a task's only run is measured against all runs."""
    measured = logged_advantages([run.reward for run in logged], [run.task for run in logged])
    prepared.baselines.update(baseline for _, baseline in measured)
    return {run: advantage for run, (advantage, _) in zip(logged, measured, strict=True)}


def _within_tasks(logged: Sequence[Logged], prepared: PreparedTrajectories) -> dict[Logged, float]:
    """A policy gradient does. As in the paper, a replay is only a branch, and gets no gradient."""
    groups: dict[str, list[Logged]] = defaultdict(list)
    for run in logged:
        if run.is_replay:
            prepared.runs_left_out["a replay, which only gives credit"] += 1
        else:
            groups[run.task].append(run)
            prepared.baselines["task"] += 1
    return {
        run: advantage
        for group in groups.values()
        for run, advantage in zip(group, z_scores([run.reward for run in group]), strict=True)
    }


def _fork_advantages(
    logged: Sequence[Logged], prepared: PreparedTrajectories
) -> dict[Logged, list[tuple[Fork, float]]]:
    """Each kind of fork is its own group within a task, as their rewards may be in different units."""
    groups: dict[tuple[str, str], list[tuple[Logged, Fork, float]]] = defaultdict(list)
    for run in logged:
        for fork in run.forks:
            prepared.forks[fork.kind if fork.reward is not None else "without a reward"] += 1
            if fork.reward is not None:
                groups[run.task, fork.kind].append((run, fork, fork.reward))
    advantages: dict[Logged, list[tuple[Fork, float]]] = defaultdict(list)
    for group in groups.values():
        for (run, fork, _), advantage in zip(group, z_scores([each[2] for each in group]), strict=True):
            advantages[run].append((fork, advantage))
    return advantages


def _shared(run: Logged, fork: Fork, examples: dict[int, Example]) -> int:
    """How many of our tokens the fork kept. An offset in another tokenizer's ids counts as none."""
    shared = sum(len(example.reply) for number, example in examples.items() if number < fork.turn)
    if (example := examples.get(fork.turn)) and (tokens := run.turns[fork.turn].step.tokens):
        kept = [*(tokens.prompt or ()), *(tokens.reply or ())[: fork.token]]
        if [*example.prompt, *example.reply][: len(kept)] == kept:
            shared += max(0, len(kept) - len(example.prompt))
    return shared
