"""Run two configurations on the same tasks."""

import hashlib
import itertools
import json
import math
import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, get_args

from agentmw.envs.games.catalog import named_source
from agentmw.envs.protocol import Environment
from agentmw.errors import AgentmwError
from agentmw.evaluate import benches, replayed
from agentmw.evaluate.benches import Agent, Bench, Player, Result
from agentmw.evaluate.comparison import (
    Comparison,
    Saving,
    Side,
    cost_verdict,
    figures,
    saving_verdict,
    verdict,
)
from agentmw.evaluate.playing import Method
from agentmw.explore.replaying.sources import load_worlds
from agentmw.files import local_path, replace_file
from agentmw.logs.replay.prices import Price
from agentmw.names import imported
from agentmw.releases.copies import digest_of
from agentmw.releases.registry import Pointer
from agentmw.runs import Recorder, Store

FIRST_SEED = 10_000
"""The trainers' default seeds end at 1,000."""

Name = str | os.PathLike[str]


def compare(
    baseline: Name,
    candidate: Name,
    *,
    env: str | Callable[[int], Environment] | None = None,
    agent: str | Agent | None = None,
    store: Name | None = None,
    worlds: Name | None = None,
    out: Name | None = None,
    margin: float = 0.02,
    min_saving: float | None = None,
    saving_in: Saving = "tokens",
    seeds: Iterable[int] = range(FIRST_SEED, FIRST_SEED + 300),
    record: Name | None = None,
    method: Method = "chunk",
    baseline_method: Method | None = None,
    max_rounds: int = 20,
    menu: bool = True,
    legal: bool = False,
    trim: bool = False,
    as_trained: bool = True,
    gate: bool = False,
    unseen: bool = False,
    read_only: Sequence[str] = (),
    price: Price | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Run two configurations on the same held-out tasks, and judge the second against the first.

    Give one of `env`, `agent`, `store` and `worlds`.

    Args:
        baseline: What is in use: a pointer, a model, a policy, or "logged".
        candidate: What might replace it. Middleware is package.module:name.
        env: Play a game, or the environments of package.module:name.
        agent: Run your own agent, package.module:name. It takes a configuration's name, and returns a
            function from a seed and a config to a reward.
        store: Judge on these logs: a model by agreement, and middleware by replay.
        worlds: Replay exploration policies on these trees.
        out: The file for `promote` and `report`. With it, the same call resumes.
        margin: The loss to rule out. 0.02 is two points.
        min_saving: Also require a saving of this share. 0.1 is a tenth, 0 rules out a rise, and -0.05 allows
            one of 5%.
        saving_in: What must be saved.
        seeds: The tasks of `env` or `agent`.
        record: A store in which to keep the live runs.
        method: With `env`: how to play, as in `play`.
        baseline_method: If it differs from `method`.
        max_rounds: With `env`: the most decisions in an episode.
        menu: With `env`: name a text game's commands.
        legal: With `env`: constrain replies to legal actions.
        trim: With `legal`: show the model only the part of each chunk that ran.
        as_trained: With `env`: play each adapter with the prompt, menu and limits that it was trained with.
        gate: With `store`: put each adapter in front of the logged model.
        unseen: No task of `store` was trained on, so all of them are held out.
        read_only: For a replay: tools that are safe to call unasked, by name or wildcard.
        price: For a replay: a model's name, or dollars for a million input, cached input and output tokens.
        progress: Is told how many of how many tasks are done.
    """
    sources = {"env": env, "agent": agent, "store": store, "worlds": worlds}
    settings: dict[str, Any] = {key: _name(value) for key, value in sources.items() if value is not None}
    seeds = list(dict.fromkeys(map(operator.index, seeds)))
    path = None if out is None else local_path(out, "out")
    _check(settings, margin, seeds, path, gate or unseen, record is not None)
    _check_saving(min_saving, saving_in)
    if (pointer := Pointer.at(candidate)) and not pointer.releases():
        raise pointer.never_promoted()
    sides = [Side.of(baseline), Side.of(candidate)]
    _check_written(sides, [out, record])
    bases = list(map(digest_of, sides[1].bases()))
    names = [side.path for side in sides]
    with ExitStack() as stack:
        if worlds is not None:
            bench = benches.on_worlds(names, load_worlds(os.fspath(worlds)))
        elif store is not None and any(map(replayed.is_middleware, names)):
            settings |= {"unseen": unseen, "read_only": read_only, "price": price}
            logs = stack.enter_context(Store(store, create=False))
            bench = replayed.on_replay(names, logs, unseen, read_only, price)
        elif store is not None:
            settings |= {"gate": gate, "unseen": unseen}
            bench = benches.on_logs(names, stack.enter_context(Store(store, create=False)), unseen, gate)
        else:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()), "runs.db")
            runs = stack.enter_context(Store(scratch if record is None else record))
            live = (seeds, runs, stack.enter_context(Recorder(runs)))
            if env is not None:
                methods = [baseline_method or method, method]
                options: dict[str, Any] = {"max_rounds": max_rounds, "menu": menu, "legal": legal}
                options |= {"trim": trim, "as_trained": as_trained}
                settings |= {"methods": methods, **options}
                make_env = _function(named_source(env) if isinstance(env, str) else env)
                bench = benches.on_environment(names, methods, make_env, *live, name=_name(env), **options)
            else:
                build = _function(imported(agent) if isinstance(agent, str) else agent)
                bench = benches.on_agent(names, build, *live)
        job = [settings, list(bench.tasks), [side.model_dump() for side in sides], *bases]
        journal = path and path.with_name(f"{path.name}.partial")
        required = None if min_saving is None else saving_in
        pairs = [_reporting(required, pair) for pair in _play(bench, _Journal(journal, job), progress)]

    asked = {"settings": settings, "margin": margin, "min_saving": min_saving, "saving_in": saving_in}
    comparison = _judged(bench, pairs, baseline=sides[0], candidate=sides[1], bases=bases, **asked)
    if path and journal:
        replace_file(path, json.dumps(comparison))
        journal.unlink(missing_ok=True)
    return comparison


def _judged(bench: Bench, pairs: list[list[Result]], **asked: Any) -> dict[str, Any]:
    """`asked` are the fields of a `Comparison` that were known before the tasks ran."""
    found, notes = figures(bench.measure, pairs), list(bench.notes)
    margin, least, cost = asked["margin"], asked["min_saving"], asked["saving_in"]
    if bench.measure == replayed.MEASURE:
        passed, why = cost_verdict(found[bench.measure], found["dollars"], margin, len(pairs))
    else:
        passed, why = verdict(bench.measure, found[bench.measure], margin)
    if least is not None:
        saved, how = saving_verdict(f"cost in {cost}", found[cost], least, len(pairs))
        passed, why = passed and saved, f"{why} {how}"
    elif (spent := found.get(cost)) and spent.baseline and spent.interval[0] > 0:
        rise = spent.difference / spent.baseline
        notes.append(f"The candidate takes {rise:.0%} more {cost}. Only a required saving would judge that.")
    comparison = Comparison(
        **asked,
        measure=bench.measure,
        tasks=len(pairs),
        figures=found,
        passed=passed,
        verdict=why,
        notes=notes,
    )
    results = [
        {"task": task, "baseline": old._asdict(), "candidate": new._asdict()}
        for task, (old, new) in zip(bench.tasks, pairs, strict=True)
    ]
    return comparison.model_dump(mode="json") | {"results": results}


class _Journal:
    """The finished tasks, one a line, after a line that says which job they are of."""

    def __init__(self, path: Path | None, job: Any) -> None:
        self._path, self.pairs = path, list[list[Result]]()
        if not path:
            return
        header = hashlib.sha256(json.dumps(job).encode()).hexdigest()
        first, *lines = (path.read_text(errors="replace") if path.exists() else "").split("\n")
        with suppress(ValueError, TypeError):  # at a line that a kill cut short
            for line in lines if first == header else ():
                old, new = json.loads(line)
                self.pairs.append([Result(*old), Result(*new)])
        self._unwritten = "".join(f"{line}\n" for line in [header, *map(json.dumps, self.pairs)])

    def add(self, pair: list[Result]) -> None:
        self.pairs.append(pair)
        if self._path:
            if self._unwritten:  # Only now, so that a mistyped command does not erase another job's tasks.
                replace_file(self._path, self._unwritten)
                self._unwritten = ""
            with self._path.open("a") as file:
                print(json.dumps(pair), file=file)


def _play(
    bench: Bench, journal: _Journal, progress: Callable[[int, int], None] | None
) -> Iterator[list[Result]]:
    """The two take turns, so that a change in load reaches both. An exception is never taken for a loss.

    They also take turns to go first, because the second may find its prompts in a shared model's cache.
    """
    yield from list(journal.pairs)
    players: Sequence[Player] = ()
    for task in bench.tasks[len(journal.pairs) :]:
        players = players or bench.players()
        order = -1 if len(journal.pairs) % 2 else 1
        results = [player(task) for player in players[::order]][::order]
        journal.add([result._replace(quality=float(result.quality)) for result in results])
        if progress:
            progress(len(journal.pairs), len(bench.tasks))
        yield journal.pairs[-1]


def _reporting(cost: Saving | None, pair: list[Result]) -> list[Result]:
    """A saving that could not be judged is refused at the first such task, and not after the last."""
    reported = [
        name for name in get_args(Saving) if all(getattr(result, name) is not None for result in pair)
    ]
    if cost and cost not in reported:
        raise AgentmwError(f"A task reported no {cost}. Set `saving_in` to one of: {', '.join(reported)}.")
    return pair


def _check_saving(min_saving: float | None, saving_in: str) -> None:
    if min_saving is not None and not -math.inf < min_saving < 1:
        raise AgentmwError(
            f"min_saving must be a share below 1, but is {min_saving!r}. For a tenth, give 0.1."
        )
    if saving_in not in get_args(Saving):
        raise AgentmwError(f"saving_in must be one of {', '.join(get_args(Saving))}, but is {saving_in!r}.")


def _check(
    sources: dict[str, str], margin: float, seeds: list[int], out: Path | None, of_logs: bool, record: bool
) -> None:
    if len(sources) != 1:
        raise AgentmwError("Give exactly one of `env`, `agent`, `store` and `worlds` to compare on.")
    if of_logs and "store" not in sources:
        raise AgentmwError("`gate` and `unseen` are about logs. Use them with `store`.")
    if record and not sources.keys() & {"env", "agent"}:
        raise AgentmwError("`record` keeps live runs. Use it with `env` or `agent`.")
    if not 0 <= margin < 1:
        raise AgentmwError(f"The margin is a share, at least 0 and below 1, but is {margin!r}. Try 0.02.")
    if not seeds:
        raise AgentmwError("There are no seeds to compare on. Give at least one.")
    if out and out.exists():
        try:
            Comparison.load(out)
        except AgentmwError:
            raise AgentmwError(f"{out} exists and is not a comparison. Name another file.") from None
    elif out:
        out.parent.mkdir(parents=True, exist_ok=True)
    if out and not os.access(out.parent, os.W_OK):
        raise AgentmwError(f"Cannot write in {out.parent}. Name another file with `out`.")


def _check_written(sides: Sequence[Side], written: Sequence[Name | None]) -> None:
    """`promote` knows an adapter by all the files of its folder, and of its local bases."""
    files = [Path(name).resolve() for name in written if name and "://" not in os.fspath(name)]
    if len(set(files)) < len(files):
        raise AgentmwError(f"`out` and `record` both name {files[0]}. Give each a file of its own.")
    folders = {side.name: Path(side.path) for side in sides if side.kind in ("adapter", "lookahead")}
    folders |= {os.fspath(base): base for base in sides[1].bases()}
    for (name, folder), path in itertools.product(folders.items(), files):
        if path.is_relative_to(folder.resolve()):
            raise AgentmwError(f"{path} is inside {name}, and would change it. Name a file outside it.")


def _function(value: Any) -> Any:
    if not callable(value):
        raise AgentmwError(f"`env` and `agent` name functions, but this is of type {type(value).__name__}.")
    return value


def _name(source: Any) -> str:
    """For the comparison's file, so without a database's password."""
    if isinstance(source, str | os.PathLike):
        scheme, url, rest = os.fspath(source).partition("://")
        return scheme + url + rest.rpartition("@")[2].partition("?")[0]
    return str(getattr(source, "__qualname__", type(source).__name__))
