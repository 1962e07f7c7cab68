"""A store's runs as every trainer reads them: whole, rewarded, and with a share of the tasks held out."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, NamedTuple

from agentmw.errors import AgentmwError
from agentmw.logs.filters import NONE_CHOSEN, Filter
from agentmw.logs.split import TaskGroups, digest_messages, held_out_tasks
from agentmw.logs.threads import threads
from agentmw.logs.turns import Turn, turns
from agentmw.runs import Run, Store
from agentmw.runs.record import is_cut, is_misread, task_of
from agentmw.train.lineage import Lineage, seed_name
from agentmw.train.rollouts.tasks import Tasks

logger = logging.getLogger(__name__)

Trainer = Literal["space", "appo"]


class RewardedRun(NamedTuple):
    run: Run
    turns: list[Turn]
    reward: float
    """1 if the rewards are ignored."""


@dataclass(frozen=True)
class Dataset:
    train: list[RewardedRun]
    held_out: list[RewardedRun]
    reward: str | None
    """The name of the reward, or None if the rewards are ignored."""
    seeds: Tasks
    """Of the runs that have one, rewarded or not."""
    lineage: Lineage
    """That of a model which has been trained on this."""
    newest: float
    """When the last of the chosen runs began."""
    left_out: Counter[str]
    """How many runs were left out for each reason."""


def read_dataset(
    store: Store,
    reward: str | None = None,
    hold_out: float = 0.0,
    *,
    imitate_all: bool = False,
    by_seed: bool = False,
    may_lack_rewards: bool = False,
    where: Filter | None = None,
    earlier: Lineage | None = None,
    first_split_of: Trainer | None = None,
) -> Dataset:
    """With `by_seed`, runs of one seed are one task, as they are to an environment.

    `earlier` is the lineage of the model that training starts from, whose tasks keep their sides.
    `first_split_of` is for a checkpoint from before `SPLIT_VERSION`, which must meet the same data again.
    """
    chosen = _chosen_runs(store, where)
    if not (logged := list(_with_turns(chosen))):
        raise AgentmwError(
            f"No run in {store.name} has a model call. Record an agent that calls a chat model."
        )
    names = {name for run, _ in logged for name in run.rewards}
    unrewarded = may_lack_rewards and not names
    name = None if imitate_all or unrewarded else _choose_reward(names, reward, store.name)
    read_right = [(run, found) for run, found in logged if not is_misread(run)]
    if not read_right:
        raise AgentmwError(f"Every run in {store.name} failed a check. `agentmw import` names the causes.")
    whole = [(run, found) for run, found in read_right if first_split_of or not is_cut(run)]
    if not whole:
        raise AgentmwError(f"Every run in {store.name} was cut short. Record some that end.")
    rewarded = [
        RewardedRun(run, found, run.rewards[name] if name else 1.0)
        for run, found in whole
        if imitate_all or name in run.rewards
    ]
    if name and not rewarded:
        raise AgentmwError(f"Every run with the reward {name!r} was cut short or misread. Record more.")

    groups = TaskGroups(logged, by_seed=by_seed)
    task = _first_tasks(first_split_of, logged, by_seed) if first_split_of else groups.task
    drawn_from = rewarded if first_split_of == "space" else logged
    drawn = set(held_out_tasks((task[run.id] for run, *_ in drawn_from), hold_out))
    seeded = [(task[run.id], run.seed) for run, _ in logged if type(run.seed) is int]
    earlier = earlier or Lineage()
    if earlier.unlisted_runs:  # Also those that the filter leaves out.
        every = TaskGroups(_with_turns(store.runs()), by_seed=by_seed) if where else groups
        earlier = earlier.presuming(every.names.values())
    played = [(task[run.id], run.seed) for run, _ in logged if type(run.seed) is int and _is_of_its_seed(run)]
    held = _held_tasks(task, groups, seeded if by_seed else [], played, drawn, earlier)
    held_runs = {id for id, key in task.items() if key in held}
    held_seeds = {seed for key, seed in seeded if key in held}
    trained = [name for id, own in groups.names.items() if id not in held_runs for name in own]
    trained += [seed_name(seed) for key, seed in seeded if key not in held]

    left_out = {
        "no model call": len(chosen) - len(logged),
        "failed a check at import": len(logged) - len(read_right),
        "cut short": len(read_right) - len(whole),
        "no reward": len(whole) - len(rewarded),
    }
    return Dataset(
        train=[each for each in rewarded if each.run.id not in held_runs],
        held_out=[each for each in rewarded if each.run.id in held_runs],
        reward=name,
        seeds=Tasks(sorted({seed for _, seed in seeded} - held_seeds), sorted(held_seeds)),
        lineage=earlier.after(
            trained=trained, held_out=map(seed_name, held_seeds), listed=groups.names_only_of(held_runs)
        ),
        newest=chosen[-1].started_at,
        left_out=+Counter(left_out),
    )


def _chosen_runs(store: Store, where: Filter | None) -> list[Run]:
    """Oldest first, in the store's own order."""
    if not len(store):
        raise AgentmwError(f"{store.name} holds no runs. Record some with a Recorder or `agentmw run`.")
    if where is None:
        return list(store.runs())
    headers = store.headers()
    wanted = {header.id for conversation in threads(headers, where) for header in conversation}
    ids = [header.id for header in headers if header.id in wanted]
    found = {run.id: run for run in store.some(ids)}
    if not found:
        raise AgentmwError(NONE_CHOSEN)
    return [found[id] for id in ids if id in found]  # One may have been deleted meanwhile.


def _with_turns(runs: Iterable[Run]) -> Iterator[tuple[Run, list[Turn]]]:
    return ((run, found) for run in runs if (found := turns(run)))


def _is_of_its_seed(run: Run) -> bool:
    """As `play` and rollouts are recorded. In imported logs, a seed may number the trials of any task."""
    return not run.task or run.task.endswith(f"#{run.seed}")


def _held_tasks(
    task: dict[str, str],
    groups: TaskGroups,
    seeded: Sequence[tuple[str, int]],
    played: Sequence[tuple[str, int]],
    drawn: set[str],
    earlier: Lineage,
) -> set[str]:
    """An environment knows a task only by its seed, so the `seeded` tasks of one seed go together.

    A `played` task that no earlier job knew by name takes the side that an environment gave its seed.
    """
    names: dict[str, set[object]] = defaultdict(set)
    for id, key in task.items():
        names[key].update(groups.names[id])
    known = {key for key, own in names.items() if earlier.was_trained(own) or earlier.was_held_out(own)}
    for key, seed in [*seeded, *(each for each in played if each[0] not in known)]:
        names[key].update([seed, seed_name(seed)])
    held = {key for key in names if earlier.holds_out(names[key], drawn=key in drawn)}
    held_seeds = {seed for key, seed in seeded if key in held}
    held |= {key for key, seed in seeded if seed in held_seeds and earlier.holds_out(names[key], drawn=True)}
    if lost := sum(key not in held and earlier.was_held_out(names[key]) for key in names):
        logger.warning(
            "%d held-out tasks share a thread or a question with runs that the model may have been trained "
            "on, so they are held out no longer.",
            lost,
        )
    return held


def _choose_reward(names: set[str], wanted: str | None, store: str) -> str:
    if not names:
        raise AgentmwError(
            f"No run in {store} has a reward. Attach some with `Recorder.reward`, "
            "or pass `imitate_all=True` to learn from every run, good or bad."
        )
    if (name := wanted or "reward") in names:
        return name
    if not wanted and len(names) == 1:
        return next(iter(names))
    cause = f"has no reward named {wanted!r}" if wanted else "has several rewards"
    raise AgentmwError(f"{store} {cause}. Choose one of {sorted(names)} with `reward`.")


def _first_tasks(trainer: Trainer, logged: Sequence[tuple[Run, list[Turn]]], by_seed: bool) -> dict[str, str]:
    """Each run's task in version 1 of the split. Without a key, SPACE went by thread and APPO by opening."""

    def without_key(run: Run, first: Turn) -> str:
        if trainer == "appo":
            return digest_messages(list(takewhile(lambda m: m.get("role") != "assistant", first.prompt)))
        return str(run.seed) if by_seed and run.seed is not None else task_of(run)

    return {run.id: run.task or without_key(run, found[0]) for run, found in logged}
