"""What two configurations can be compared on: an environment, an agent, logs or recorded searches."""

import math
import os
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

from langchain_core.runnables import RunnableConfig

from agentmw.envs.protocol import Environment
from agentmw.errors import AgentmwError
from agentmw.evaluate.logged import ReferenceRuns, turns_of
from agentmw.evaluate.playing import Method, play
from agentmw.explore.policy import Policy
from agentmw.explore.replaying.objective import Objective
from agentmw.explore.replaying.replay import episode
from agentmw.explore.replaying.unfinished import unfinished_notes
from agentmw.explore.replaying.world import World
from agentmw.gate.proposal import agree, ask
from agentmw.gate.rule import FILE, GateRule
from agentmw.gate.standin import had_no_policy, is_model_call, was_unavailable
from agentmw.logs.turns import Turn
from agentmw.models.folders import read_record
from agentmw.models.local import TooLong
from agentmw.models.named import load_model
from agentmw.releases.registry import Pointer
from agentmw.runs import Recorder, Store
from agentmw.runs.record import Cost

LOGGED = "logged"
"""Names the model that wrote the logs."""
WORKERS = 10


class Result(NamedTuple):
    """Of one configuration on one task. None means that nobody reported it."""

    quality: float
    """From 0 to 1."""
    rounds: float
    tokens: float | None
    seconds: float | None
    dollars: float | None = None


Player: TypeAlias = Callable[[Any], Result]
Agent: TypeAlias = Callable[[str], Callable[[int, RunnableConfig], float]]


@dataclass(frozen=True)
class Bench:
    measure: str
    """What `Result.quality` is."""
    tasks: Sequence[int | str]
    players: Callable[[], Sequence[Player]]
    """Loads the baseline and the candidate."""
    notes: Sequence[str] = ()
    """What the figures assume."""


def on_environment(
    names: Sequence[str],
    methods: Sequence[Method],
    make_env: Callable[[int], Environment],
    seeds: Sequence[int],
    store: Store,
    recorder: Recorder,
    **options: Any,
) -> Bench:
    def player(name: str, method: Method) -> Player:
        model = load_model(name)

        def result(seed: int) -> Result:
            (played,) = play(make_env, model, method=method, seeds=[seed], recorder=recorder, **options)
            _, tokens = _spent(store, recorder, played.run_id)
            return Result(played.won, played.rounds, tokens, played.seconds)

        return result

    make_env(seeds[0]).close()  # a wrong name is refused before the models load
    return Bench("success", seeds, lambda: list(map(player, names, methods)))


def on_agent(
    names: Sequence[str], agent: Agent, seeds: Sequence[int], store: Store, recorder: Recorder
) -> Bench:
    _, candidate = names
    absent = None if os.path.exists(candidate) or Pointer.at(candidate) else candidate  # noqa: PTH110

    def player(name: str) -> Player:
        if not callable(attempt := agent(name)):
            raise AgentmwError(
                f"The agent's function returned {type(attempt).__name__} for {name!r}. It must return a "
                "function of a seed and a config, which invokes the agent and returns its reward."
            )

        def result(seed: int) -> Result:
            id, started = uuid.uuid4(), time.perf_counter()
            metadata = {"agentmw_task": f"compare#{seed}", "agentmw_seed": seed}
            reward: Any = attempt(seed, {"run_id": id, "callbacks": [recorder], "metadata": metadata})
            seconds = time.perf_counter() - started
            reward = reward.item() if hasattr(reward, "item") else reward  # NumPy's
            if not (isinstance(reward, Real) and 0 <= float(reward) <= 1):
                raise AgentmwError(f"The reward for seed {seed} is {reward!r:.60}. Return one from 0 to 1.")
            rounds, tokens = _spent(store, recorder, str(id), absent)
            store.reward(id, float(reward))
            return Result(float(reward), rounds, tokens, seconds)

        return result

    return Bench("success", seeds, lambda: list(map(player, names)))


def on_logs(names: Sequence[str], store: Store, unseen: bool, gate: bool) -> Bench:
    reference = ReferenceRuns(store)
    unused = set(reference.ids)
    for name in names[1:] if _continues(names[1], names[0]) else names:
        unused &= reference.held_out(name, unseen)
    for name in names:
        if gate and name != LOGGED and Path(name, FILE).exists():
            groups = reference.groups
            calibrated = groups.tasks_of(groups.known_as(GateRule.load(name).tasks))
            unused = {id for id in unused if groups.task[id] not in calibrated}
    if not (runs := reference.by_task(unused)):
        raise AgentmwError(
            f"Every task of {store.name} was used to train or calibrate one of the two. "
            "Record new tasks in another store, and pass `unseen=True`."
        )

    def player(name: str) -> Player:
        # A name is still a pointer only if it has no release in use, and then a gate hands over.
        logged = name == LOGGED or (gate and Pointer.at(name))
        judge = _as_logged if logged else _behind_gate(name) if gate else _alone(name)

        def result(task: str) -> Result:
            agreed, rounds, costs = zip(*map(judge, turns_of(store, runs[task])), strict=True)
            # One wrong action can spoil a task, and a gate is meant to take none.
            quality = all(agreed) if gate else fmean(agreed)
            tokens, seconds = _total(map(_tokens, costs)), _total(cost.seconds for cost in costs)
            count = len(runs[task])
            return Result(
                quality, sum(rounds) / count, tokens and tokens / count, seconds and seconds / count
            )

        return result

    return Bench("agreement", list(runs), lambda: list(map(player, names)))


def _continues(candidate: str, baseline: str) -> bool:
    """If so, the baseline was trained on no task that the candidate held out, this week's included."""
    started_from = read_record(candidate).get("started_from")
    return started_from is not None and started_from == read_record(baseline).get("version")


def on_worlds(names: Sequence[str], worlds: Sequence[World]) -> Bench:
    objective = Objective("floor")  # It leaves out the trees that a policy cut short, if there are others.
    usable = objective.usable(worlds)
    notes = []
    if not all(world.complete for world in usable):
        notes.append("A policy cut every tree short, so a replay understates what stopping loses and saves.")
    elif cut := sum(not world.complete for world in worlds):
        notes.append(f"{cut} of the {len(worlds)} trees are left out, because a policy cut them short.")
    if barren := sum(world.target is None and not objective.can_score(world) for world in usable):
        notes.append(f"{barren} of the {len(usable)} trees have no gain, so any policy attains 100%.")
    notes += unfinished_notes(usable)

    def player(name: str) -> Player:
        policy = Policy.load(name)
        cost = "dollars" if all(world.reports("dollars") for world in usable) else None

        def result(index: int) -> Result:
            end = episode(policy, usable[index], WORKERS, policy.dial, cost)[-1]
            score = objective.score(usable[index], lambda dial: end, policy.dial)
            quality = score.quality if score.solved is None else score.solved
            return Result(quality, end.calls, None, None, end.cost if cost else None)

        return result

    return Bench("attainment", range(len(usable)), lambda: list(map(player, names)), notes)


Judge: TypeAlias = Callable[[Turn], tuple[bool, int, Cost]]
"""For a logged turn: whether the reply agreed, the calls to the agent's model, and their cost."""


def _as_logged(turn: Turn) -> tuple[bool, int, Cost]:
    return True, 1, turn.step.cost


def _alone(name: str) -> Judge:
    model = load_model(name)

    def judge(turn: Turn) -> tuple[bool, int, Cost]:
        try:
            reply, cost, _, _ = ask(model, turn.prompt, turn.tools)
        except TooLong:
            return False, 1, Cost(0.0, 0, 0)
        return agree(reply, turn.reply), 1, cost

    return judge


def _behind_gate(name: str) -> Judge:
    rule, model = GateRule.load(name), load_model(name)

    def judge(turn: Turn) -> tuple[bool, int, Cost]:
        started = time.perf_counter()
        decision, proposal = rule.judge(model, turn.prompt, turn.tools)
        seconds, logged = time.perf_counter() - started, turn.step.cost
        if proposal and decision == "taken":
            return agree(proposal.reply, turn.reply), 0, Cost(seconds, 0, 0)
        return True, 1, Cost(_total([seconds, logged.seconds]), logged.input_tokens, logged.output_tokens)

    return judge


def _spent(
    store: Store, recorder: Recorder, run_id: str, absent: str | None = None
) -> tuple[int, float | None]:
    """The calls to the agent's own models, and their tokens. A gate's small policy shows in the time.

    `absent` is a candidate that is no folder or pointer. Behind a gate it would lose nothing, and so pass.
    """
    recorder.flush()
    if recorder.lost:
        raise AgentmwError(f"{store.name} lost records, so costs cannot be counted. Mend the logged fault.")
    if not (run := next(store.some([run_id]), None)):
        raise AgentmwError("The agent's run was not recorded. Pass the given config to its `invoke`.")
    if unloaded := next(filter(was_unavailable, run.steps), None):
        raise AgentmwError(
            f"{unloaded.name} could not be loaded, so it cannot be judged. Mend the logged fault."
        )
    if any(step.name == absent and had_no_policy(step) for step in run.steps):
        raise AgentmwError(f"There is no policy at {absent}, so it cannot be judged. Check its name.")
    asked = list(filter(is_model_call, run.steps))
    reported = [tokens for step in asked if (tokens := _tokens(step.cost)) is not None]
    return len(asked), sum(reported) if reported or not asked else None


def _tokens(cost: Cost) -> float | None:
    return _total([cost.input_tokens, cost.output_tokens])


def _total(parts: Iterable[float | None]) -> float | None:
    total = sum(math.nan if part is None else part for part in parts)
    return None if math.isnan(total) else total
