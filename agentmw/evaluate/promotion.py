"""Move a pointer to a candidate that passed its comparison, and move it back."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.evaluate.comparison import Comparison, Side
from agentmw.explore.policy import Policy
from agentmw.lookahead.policy import is_policy
from agentmw.models.folders import adapter_base
from agentmw.releases.copies import Copy, copies_of
from agentmw.releases.location import is_remote
from agentmw.releases.registry import Pointer, Release, in_use

logger = logging.getLogger(__name__)

Name = str | os.PathLike[str]

_EVIDENCE = {"measure", "tasks", "margin", "min_saving", "figures", "verdict"}


def promote(pointer: Name, candidate: Name, comparison: Name) -> dict[str, Any]:
    """Copy a candidate into a pointer, with any bases that are local folders, and make it the release in use.

    Args:
        pointer: A folder, `postgresql://host/database#name`, or an fsspec URL such as `s3://bucket/name`.
        candidate: An adapter's or a look-ahead policy's folder, an exploration policy, or another pointer.
        comparison: The file that `compare` wrote. It must have passed, and be of this very candidate against
            the release in use.
    """
    found, new, target = Comparison.load(comparison), Side.of(candidate), Pointer.claim(pointer)
    if not found.passed:
        raise AgentmwError(f"The comparison did not pass. {found.verdict}")
    if not new.kind:
        raise AgentmwError(f"There is no adapter or policy file {candidate}. A pointer keeps only those.")
    copies = _copies(new, target)
    changed = (
        f"{comparison} is about {found.candidate.name} as it was, and {candidate} differs. Compare again."
    )
    if copies[0].digest != found.candidate.digest:
        raise AgentmwError(changed)
    if found.bases not in (None, [copy.digest for copy in copies[1:]]):
        raise AgentmwError(f"A base of {candidate} has changed or gone since {comparison}. Compare again.")
    evidence = found.model_dump(mode="json", include=_EVIDENCE, exclude_none=True)
    evidence["baseline"] = found.baseline.name

    def add(releases: list[Release]) -> dict[str, Any]:
        old = in_use(releases)
        if old and old.name == copies[0].name:
            return _standing(target, old, old)
        if releases and _kind(target, old or releases[0]) != new.kind:
            raise AgentmwError(f"{pointer} holds another kind of policy. Name a new pointer.")
        if old and old.digest != found.baseline.digest:
            raise AgentmwError(
                f"{comparison} is against {found.baseline.name} as it was, but {pointer} is at "
                f"version {old.version}. Run `agentmw compare {pointer} {candidate}`."
            )
        before = Side.of(found.baseline.path) if not old and found.baseline.kind == new.kind else None
        if before and before.digest == found.baseline.digest != new.digest:
            target.keep(earlier := _copies(before, target), releases, changed)
            releases.append(old := _release(before, earlier, None))
        target.keep(copies, releases, changed)
        releases.append(_release(new, copies, evidence))
        return _standing(target, releases[-1], old)

    return target.edit(add)


def rollback(pointer: Name) -> dict[str, Any]:
    """Return `pointer` to the release before the one in use. Before the first, there is none."""
    target = _existing(pointer)

    def withdraw(releases: list[Release]) -> dict[str, Any]:
        if not (old := in_use(releases)):
            raise AgentmwError(f"Every release of {pointer} has been rolled back already.")
        releases[releases.index(old)] = replace(old, rolled_back_at=time.time())
        new = in_use(releases)
        for copy in new.copies if new else ():
            if not target.location.has(copy):
                raise AgentmwError(
                    f"{copy} is missing from {pointer}, so it cannot be returned to. Restore it."
                )
        return _standing(target, new, old)

    return target.edit(withdraw)


def releases(pointer: Name) -> list[dict[str, Any]]:
    """What `pointer` has named, oldest first."""
    found = _existing(pointer).releases()
    return [{**asdict(release), "in_use": release is in_use(found)} for release in found]


def _existing(pointer: Name) -> Pointer:
    if not ((found := Pointer.at(pointer)) and found.releases()):
        raise AgentmwError(f"{pointer} is not a pointer. `agentmw promote` makes one.")
    return found


def _kind(pointer: Pointer, release: Release) -> str:
    if release.name.endswith(".py"):
        return "policy"
    if release.bases:  # Its path would download them.
        return "adapter"
    return "lookahead" if is_policy(os.fspath(pointer.path(release))) else "adapter"


def _copies(side: Side, pointer: Pointer) -> list[Copy]:
    if side.kind == "policy":
        policy = Policy.load(side.path)
        policy.check()
        return [Copy.of_source(policy.source)]
    folders = [Path(side.path), *side.bases()]
    place = None if is_remote(pointer.address) else Path(pointer.address).resolve()
    for folder in folders:
        if place and place.is_relative_to(folder.resolve()):
            raise AgentmwError(f"{pointer.name} is inside {folder}. Name a pointer outside it.")
    # It passed without this base, so a server may hold it.
    if (absent := adapter_base(os.fspath(folders[-1]))) and Path(absent).is_absolute():
        logger.warning("The base %s is not here, so the release loads only on machines that have it.", absent)
    return copies_of(folders)


def _release(side: Side, copies: Sequence[Copy], evidence: dict[str, Any] | None) -> Release:
    own, *bases = copies
    names = [base.name for base in bases]
    return Release(own.name, str(side.version), evidence=evidence, bases=names, source=own.digest)


def _standing(pointer: Pointer, now: Release | None, before: Release | None) -> dict[str, Any]:
    return {
        "pointer": pointer.name,
        "version": now and now.version,
        "previous": before and before.version,
    }
