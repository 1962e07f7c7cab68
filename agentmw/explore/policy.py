"""A policy is a Python file. It runs in the sandbox, afresh for each search."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from agentmw.errors import AgentmwError
from agentmw.explore.view import Search
from agentmw.releases.registry import Pointer
from agentmw.sandbox import MAX_CODE, SandboxError, sandbox

FORMAT = 2
"""Format 2 adds the settings `EAGER` and `COST`, and the choice of a worker."""
DEFAULT_DIAL = 0.6
SEARCH_SECONDS = 30
BUILT_IN = ("full-grid", "blind-depth", "halving", "adaptive")

Order: TypeAlias = tuple[int, str | None]
"""An attempt to make: its parent, and its worker if one is named."""
Result: TypeAlias = tuple[int, float | None, str | None, str | None, str | None, float, int]
"""An attempt as a policy learns of it: its parent, score, class of failure, error, worker, cost, branch."""
Summary: TypeAlias = dict[str, float]
Chooser: TypeAlias = Callable[[list[Order], list[Result], list[int]], Any]
"""Tells a policy what started, finished and had no continuation since it chose. Returns its next batch."""

_READ_SETTINGS = """
def _setting(read, default):
    try:
        return read()
    except NameError:
        return default
(_setting(lambda: FORMAT, 1), _setting(lambda: DIAL, None), _setting(lambda: choose, None) is not None,
 _setting(lambda: plan, None) is not None, bool(_setting(lambda: EAGER, False)), _setting(lambda: COST, None))
"""
_CHOOSE = "_search.start(_arguments[0])\n_search.reveal(_arguments[1], _arguments[2])\nchoose(_search)"


class PolicyError(AgentmwError):
    """A policy raised, ran past a limit or gave an answer that the interface does not allow."""


class Grid(NamedTuple):
    """The limits of one search."""

    width: int
    depth: int
    budget: int
    forks: bool = False
    widths: dict[str, int] | None = None
    """The branches that each named worker may open."""


class _Settings(NamedTuple):
    dial: float
    plans: bool
    eager: bool
    cost: str | None


@dataclass(frozen=True)
class Policy:
    """An exploration policy. It has a `version`, which hashes its code, and the `dial` that it runs at.

    Args:
        source: Python that defines `choose(search)`. It runs only in the sandbox.
        name: What messages call it.
    """

    source: str
    name: str = "policy"

    @classmethod
    def load(cls, policy: "Policy | str | Path") -> "Policy":
        """Load `policy`: a built-in one's name, a policy file, or a pointer to such files."""
        if isinstance(policy, Policy):
            return policy
        if not isinstance(policy, str | PathLike):
            raise AgentmwError(f"The policy is {policy!r}. Name a file or one of: {', '.join(BUILT_IN)}.")
        if policy in BUILT_IN:
            return cls(shipped(f"policies/{str(policy).replace('-', '_')}"), str(policy))
        if pointer := Pointer.at(policy):
            if not ((release := pointer.current()) or pointer.has_promoted()):
                raise pointer.never_promoted()
            return cls.load(pointer.path(release) if release else "full-grid")
        if not (path := Path(policy)).is_file():
            raise AgentmwError(f"There is no policy {path}. Name a file or one of: {', '.join(BUILT_IN)}.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return cls(file.read(MAX_CODE + 1), path.name)

    @property
    def version(self) -> str:
        return hashlib.sha256(self.source.encode(errors="replace")).hexdigest()[:12]

    @property
    def dial(self) -> float:
        """The dial that the policy is deployed at."""
        return self._settings.dial

    @property
    def eager(self) -> bool:
        """Whether it chooses again as soon as any attempt ends, or waits for the whole batch."""
        return self._settings.eager

    @property
    def cost(self) -> str | None:
        """The cost that its numbers are in, if it names one."""
        return self._settings.cost

    def check(self) -> None:
        """Refuse a file that does not load or does not follow the interface."""
        _ = self._settings

    def plan(self, history: Sequence[Summary], grid: Grid) -> Grid:
        """The grid that the policy asks for. The given one is the cap, and stands in for an invalid plan."""
        if not self._settings.plans:
            return grid
        with self._sandbox() as run:
            plan = run("plan(*_arguments)", list(history), grid.width, grid.depth)
        return within(grid, plan)

    @contextmanager
    def start(self, seed: float | None, grid: Grid, workers: int, dial: float) -> Iterator[Chooser]:
        """Begin a search in a new sandbox, which is told nothing but what each round reveals."""
        with self._sandbox() as run:
            run("_search = Search(*_arguments)", seed, *grid, workers, dial)
            # The sandbox limits each call. This also stops a policy that dawdles in every round.
            seconds_left = SEARCH_SECONDS + grid.budget / 100

            def choose(orders: list[Order], results: list[Result], ended: list[int]) -> Any:
                nonlocal seconds_left
                started = time.monotonic()
                batch = run(_CHOOSE, orders, results, ended)
                seconds_left -= time.monotonic() - started
                if seconds_left < 0:
                    raise PolicyError(f"{self.name} used up its time for one search. Make `choose` cheaper.")
                return batch

            yield choose

    @cached_property
    def _settings(self) -> _Settings:
        with self._sandbox() as run:
            format, dial, chooses, plans, eager, cost = run(_READ_SETTINGS)
        if format not in (1, FORMAT):
            raise PolicyError(
                f"{self.name} has FORMAT {_shown(format)}, and {FORMAT} is the last known. Upgrade agentmw."
            )
        if not chooses:
            raise PolicyError(f"{self.name} has no function `choose(search)`. Define one.")
        if dial is not None and not (isinstance(dial, int | float) and 0 <= dial <= 1):
            raise PolicyError(f"{self.name} has DIAL {_shown(dial)}. Set it to a number from 0 to 1.")
        if format == 1:  # There, these two names are the file's own.
            eager, cost = False, None
        if not isinstance(cost, str | None):
            raise PolicyError(f"{self.name} has COST {_shown(cost)}. Set it to a name, such as 'dollars'.")
        return _Settings(DEFAULT_DIAL if dial is None else float(dial), plans, eager, cost)

    @contextmanager
    def _sandbox(self) -> Iterator[Callable[..., Any]]:
        with sandbox() as box:

            def run(code: str, *arguments: Any) -> Any:
                try:
                    return box.run(code, {"_arguments": arguments})
                except SandboxError as error:
                    raise PolicyError(f"{self.name} failed in the sandbox: {error}") from None

            run(shipped("view"))
            run(self.source + "\nNone")
            yield run


@cache
def shipped(module: str) -> str:
    return files("agentmw.explore").joinpath(f"{module}.py").read_text(encoding="utf-8")


def within(grid: Grid, plan: Any) -> Grid:
    if isinstance(plan, list | tuple) and len(plan) == 2 and all(type(n) is int and n > 0 for n in plan):
        return grid._replace(width=min(plan[0], grid.width), depth=min(plan[1], grid.depth))
    return grid


def admit(batch: Any, search: Search) -> list[Order]:
    """The part of a policy's batch that the grid has room for."""
    if not isinstance(batch, list | tuple):
        raise PolicyError(f"`choose` returned {type(batch).__name__}. Return a list of ids, or [] to stop.")
    admitted: list[Order] = []
    named: dict[int, int] = {}
    unopened = dict(search.unopened)
    for item in batch:
        id, worker = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
        if type(id) is not int or not 0 <= id <= search.calls:
            raise PolicyError(
                f"`choose` named {_shown(id)}, which is not the id of a revealed attempt. "
                "Choose from the keys of `search.open`."
            )
        if worker is not None and not (isinstance(worker, str) and worker in unopened):
            raise PolicyError(
                f"`choose` named the worker {_shown(worker)}, which is not one of {list(unopened)}. "
                "Choose from the keys of `search.unopened`."
            )
        if named.get(id, 0) >= search.room(search.attempts[id]):
            continue
        if id == 0 and unopened and not search.forks:
            worker = worker or max(unopened, key=unopened.__getitem__)
            if not unopened[worker]:
                continue
            unopened[worker] -= 1
        named[id] = named.get(id, 0) + 1
        admitted.append((id, worker))
    return admitted


def _shown(value: Any) -> str:
    """A value from the sandbox, for a message. The repr of a nested or huge one can raise or never end."""
    plain = isinstance(value, str | float | None) or (isinstance(value, int) and value.bit_length() < 64)
    return repr(value)[:80] if plain else f"a value of type {type(value).__name__}"
