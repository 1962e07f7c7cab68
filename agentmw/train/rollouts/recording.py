"""Rollouts as runs in a store, where they can be analysed, exported and reported like any other."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from agentmw.envs.perform import tool_step
from agentmw.envs.protocol import Acted
from agentmw.runs import Store
from agentmw.runs.record import Cost, Run, Step, Tokens
from agentmw.runs.redaction import rules_for
from agentmw.runs.rows import Batch, Encoder
from agentmw.train.rollouts.record import SUCCESS, Cut, Rollout, Rollouts, SampledTurn
from agentmw.train.rollouts.rounds import calls_of


class RecordedRollouts:
    """Stores each batch as it is drawn, without secrets. `name` is the environment's."""

    def __init__(
        self, source: Rollouts, store: str | os.PathLike[str], name: str, metadata: Mapping[str, Any]
    ) -> None:
        self._source, self._store, self._name, self._metadata = source, store, name, metadata
        self._runs: WeakKeyDictionary[Rollout, Run] = WeakKeyDictionary()
        self.faults = source.faults
        self.labels: Mapping[str, Any] = {}
        """More metadata for the rollouts that are drawn next."""

    def sample(self, seeds: Sequence[int], **options: Any) -> list[Rollout]:
        rollouts = self._source.sample(seeds, **options)
        for rollout in rollouts:
            self._runs[rollout] = as_run(rollout, self._name)
            self._runs[rollout].meta["metadata"] = {**self._metadata, **self.labels}
        self._save(rollouts)
        return rollouts

    def branch(self, cuts: Sequence[Cut], **options: Any) -> list[Rollout | None]:
        branches = self._source.branch(cuts, **options)
        for cut, branch in zip(cuts, branches, strict=True):
            if branch:
                add_branch(self._runs[cut.rollout], cut, branch)
        self._save([*dict.fromkeys(cut.rollout for cut in cuts)])
        return branches

    def _save(self, rollouts: Sequence[Rollout]) -> None:
        with Store(self._store) as store:
            batch, encoder = Batch(), Encoder(store.redactor(rules_for((), keep_secrets=False)))
            for rollout in rollouts:
                batch.add_run(self._runs[rollout], encoder)
            store.write(batch)


def as_run(rollout: Rollout, name: str = "rollout") -> Run:
    run = Run(
        task=f"{name}#{rollout.seed}", seed=rollout.seed, meta={"status": "done", "ending": rollout.ending}
    )
    run.rewards = _rewards(rollout)
    if rollout.task is not None:
        run.meta["task"] = rollout.task
    if rollout.failure:
        run.meta |= {"status": "failed", "error": rollout.failure}
    run.steps = _path(rollout.turns, None, committed=True)
    return run


def add_branch(run: Run, cut: Cut, branch: Rollout) -> None:
    """Its steps were only tried. The first hangs from the reply that was cut, and the last has the reward."""
    replies = [step for step in run.steps if step.tokens]
    steps = _path(branch.turns[cut.turn :], replies[cut.turn].id, committed=False)
    steps[0].offset = cut.rollout.turns[cut.turn].forced + cut.token
    steps[-1].meta |= {"reward": branch.reward, "ending": branch.ending}
    if branch.failure:
        steps[-1].meta["failure"] = branch.failure
    run.steps += steps


def _rewards(rollout: Rollout) -> dict[str, float]:
    if rollout.dropped:
        return {}
    score = {} if rollout.score is None else {"score": rollout.score}
    success = {} if rollout.success_unknown else {SUCCESS: float(rollout.won)}
    return {"reward": rollout.reward, **score, **rollout.rewards, **success}


def _path(turns: Sequence[SampledTurn], parent: str | None, *, committed: bool) -> list[Step]:
    steps = [step for turn in turns for step in _steps(turn)]
    for step in steps:
        step.parent, step.committed, parent = parent, committed, step.id
    return steps


def _steps(turn: SampledTurn) -> list[Step]:
    shown = len(turn.prompt) - turn.forced
    prompt, reply = turn.prompt[:shown], turn.prompt[shown:] + turn.reply
    asked = Step(
        kind="model",
        name="policy",
        input={"messages": turn.messages, "tools": list(turn.tools)},
        output=turn.message,
        cost=Cost(input_tokens=len(prompt), output_tokens=len(reply)),
        tokens=Tokens(prompt, reply, [0.0] * turn.forced + turn.logprobs),
    )
    steps = _with_actions(asked, turn.acted)
    for chunk in filter(None, turn.carried):
        calls = {"role": "assistant", "content": "", "tool_calls": calls_of(chunk)}
        steps += _with_actions(Step(kind="model", name="skill", output=calls, origin="synthetic"), chunk)
    return steps


def _with_actions(reply: Step, chunk: Sequence[Acted]) -> list[Step]:
    return [reply, *(replace(tool_step(one.action, one.outcome), chunk=reply.id) for one in chunk)]
