"""The verdict on a candidate against a baseline, and the file that keeps it."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_serializer

from agentmw.errors import AgentmwError, hide_passwords
from agentmw.evaluate.benches import Result
from agentmw.explore.policy import BUILT_IN, Policy
from agentmw.intervals import bootstrap_interval, share_interval
from agentmw.lookahead.policy import is_policy
from agentmw.models.folders import adapter_bases, read_record
from agentmw.releases.copies import digest_of
from agentmw.releases.registry import Pointer, in_use

FORMAT = 1

Saving = Literal["tokens", "rounds", "seconds", "dollars"]


class Side(BaseModel):
    """What a name stood for when it was compared."""

    name: str
    path: str
    """The name, with a pointer followed."""
    kind: Literal["adapter", "policy", "lookahead"] | None = None
    """None for what cannot be kept in a pointer, such as a served model."""
    digest: str | None = None
    version: str | None = None

    @classmethod
    def of(cls, name: str | os.PathLike[str]) -> "Side":
        path = name = os.fspath(name)
        if pointer := Pointer.at(name):
            if not (release := in_use(pointer.releases())):
                return cls(name=name, path=pointer.address)
            path = os.fspath(pointer.path(release))
        if path in BUILT_IN or os.path.isfile(path):  # noqa: PTH113, as a URL can be too long for a Path
            version = Policy.load(path).version
            path = path if path in BUILT_IN else os.fspath(Path(path).absolute())
            return cls(name=name, path=path, kind="policy", digest=version, version=version)
        if os.path.isdir(path):  # noqa: PTH112
            digest, path = digest_of(Path(path)), os.fspath(Path(path).absolute())
            version = read_record(path).get("version", digest)
            kind: Any = "lookahead" if is_policy(path) else "adapter"
            return cls(name=name, path=path, kind=kind, digest=digest, version=version)
        return cls(name=name, path=path)

    def bases(self) -> list[Path]:
        """The local folders that an adapter is loaded over, the nearest first. A hub's model is not one."""
        bases = adapter_bases(self.path) if self.kind == "adapter" else []
        return [Path(base).absolute() for base in bases if Path(base).is_dir()]

    @field_serializer("name", "path")
    def _without_password(self, text: str) -> str:
        return hide_passwords(text)


class Figure(BaseModel):
    baseline: float
    candidate: float
    difference: float
    interval: tuple[float, float]


class Comparison(BaseModel):
    format: int = FORMAT
    compared_at: float = Field(default_factory=time.time)
    baseline: Side
    candidate: Side
    bases: list[str] | None = None
    """The digests of the candidate's local bases. Earlier files do not say."""
    settings: dict[str, Any]
    measure: str
    tasks: int
    margin: float
    min_saving: float | None = None
    saving_in: Saving = "tokens"
    figures: dict[str, Figure]
    """The measure, and whichever of rounds, tokens, seconds and dollars were reported."""
    passed: bool
    verdict: str
    notes: list[str] = []
    """What the figures assume."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Comparison":
        try:
            saved = json.loads(Path(path).read_bytes())
            if saved["format"] > FORMAT:
                raise AgentmwError(f"{path} has format {saved['format']}, from a newer agentmw. Upgrade.")
            return cls.model_validate(saved)
        except OSError as error:
            problem = f"Cannot read {path}: {error.strerror}"
        except (ValueError, ValidationError, KeyError, TypeError, RecursionError):
            problem = f"{path} is not a comparison"
        raise AgentmwError(f"{problem}. Write one with `agentmw compare`.")


def figures(measure: str, pairs: Sequence[Sequence[Result]]) -> dict[str, Figure]:
    """A cost that some task does not report is left out, since the rest could be a biased sample."""
    found = {}
    for field in Result._fields:
        old, new = ([getattr(result, field) for result in side] for side in zip(*pairs, strict=True))
        if None not in (*old, *new):
            differences = [after - before for before, after in zip(old, new, strict=True)]
            interval = share_interval if field == "quality" else bootstrap_interval
            found[measure if field == "quality" else field] = Figure(
                baseline=fmean(old),
                candidate=fmean(new),
                difference=fmean(differences),
                interval=interval(differences),
            )
    return found


def verdict(measure: str, figure: Figure, margin: float) -> tuple[bool, str]:
    """A candidate passes when it is shown to be no worse than the margin allows. Not knowing is a failure."""
    low, high = figure.interval
    found = (
        f"The candidate's {measure} differs by {100 * figure.difference:+.1f} points, "
        f"with a 95% interval from {100 * low:+.1f} to {100 * high:+.1f}."
    )
    if not figure.candidate:
        return False, f"The candidate's {measure} is 0 on every task."
    if low >= -margin:
        return True, f"{found} That rules out a loss of more than {100 * margin:g}."
    if figure.difference < -margin:
        return False, f"{found} That is a loss of more than the {100 * margin:g} allowed."
    return False, f"{found} That does not rule out a loss of more than {100 * margin:g}. Use more tasks."


def cost_verdict(same_writes: Figure, dollars: Figure, margin: float, tasks: int) -> tuple[bool, str]:
    """In a replay the log decides the outcome, so middleware is judged by its writes and by its cost."""
    if same_writes.candidate < 1:
        return False, (
            f"In {1 - same_writes.candidate:.0%} of tasks the candidate made a call that the log did not, "
            "with a tool that is not named as read-only, or ended a run early."
        )
    return saving_verdict("cost", dollars, -margin, tasks)


def saving_verdict(name: str, cost: Figure, least: float, tasks: int) -> tuple[bool, str]:
    """Whether the cost is shown to fall by a share `least` of the baseline's. Below 0, that allows a rise."""
    if tasks < 2:
        return False, "One task cannot show how much the cost varies. Use more tasks."
    change, low, high = (value / (cost.baseline or 1) for value in (cost.difference, *cost.interval))
    interval = f"a 95% interval from {low:+.1%} to {high:+.1%}"
    found = f"The candidate's {name} differs by {change:+.1%}, with {interval}."
    passed = high <= -least and (cost.baseline > 0 or cost.candidate == 0)
    if least > 0:
        return passed, f"{found} That {'shows' if passed else 'does not show'} a saving of {100 * least:g}%."
    ruled = "rules" if passed else "does not rule"
    return passed, f"{found} That {ruled} out a rise of more than {100 * abs(least):g}%."
