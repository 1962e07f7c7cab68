"""OpenEvolve's checkpoints as trees in our JSON form. A checkpoint keeps one file for each program."""

import json
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentmw.errors import AgentmwError

logger = logging.getLogger(__name__)


def openevolve_trees(folder: Path) -> Iterator[dict[str, Any]]:
    """One tree for each initial program in the checkpoints at or below `folder`."""
    programs = _programs(folder)
    children: dict[str | None, list[dict[str, Any]]] = {}
    for program in sorted(programs.values(), key=lambda p: (p["order"], p["id"])):
        children.setdefault(program["parent"], []).append(program)
    if None not in children:
        raise AgentmwError(
            f"{folder} lacks the initial program, which OpenEvolve drops as its population turns over. "
            "Name the folder that holds all of the run's checkpoints."
        )
    for seed in children.pop(None):
        nodes = [seed]
        for node in nodes:
            nodes += children.pop(node["id"], [])
        yield {"task": f"{folder}, program {seed['id']}", "nodes": list(_without_copies(nodes))}
    if lost := sum(map(len, children.values())):
        logger.warning(
            "%d programs in %s were left out, because OpenEvolve had dropped an ancestor. "
            "Name the folder that holds all of the run's checkpoints.",
            *(lost, folder),
        )


def _without_copies(nodes: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A copy made for another island cost no call, so its children go to the original."""
    originals: dict[str, str] = {}
    for node in nodes:
        parent = originals.get(node["parent"], node["parent"])
        if node["copy"] and parent is not None:
            originals[node["id"]] = parent
        else:
            yield {**node, "parent": parent}


def _programs(folder: Path) -> dict[str, dict[str, Any]]:
    # Each checkpoint repeats the programs that are still in the population.
    paths = {path.name: path for path in sorted(folder.rglob("*.json")) if path.parent.name == "programs"}
    if not paths:
        raise AgentmwError(
            f"{folder} holds no programs/*.json. Name an OpenEvolve checkpoint or output folder."
        )
    programs = {}
    for path in paths.values():
        try:
            program = _node(json.loads(path.read_bytes()))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise AgentmwError(f"{path} is not an OpenEvolve program ({error!r}). Remove it.") from None
        programs[program["id"]] = program
    return programs


def _node(program: dict[str, Any]) -> dict[str, Any]:
    metrics, metadata = program["metrics"], program.get("metadata") or {}
    numbers = [value for value in metrics.values() if type(value) in (int, float)]
    score = metrics.get("combined_score", sum(numbers) / len(numbers) if numbers else math.nan)
    flag = "timeout" if metrics.get("timeout") else "invalid" if metrics.get("validity") == 0 else None
    # OpenEvolve reports a crash as the metric {"error": 0.0}.
    crashed = "error" in metrics and (isinstance(metrics["error"], str) or "combined_score" not in metrics)
    error = flag or (str(metrics["error"] or "error") if crashed else None)
    parent = program["parent_id"]
    return {
        "id": str(program["id"]),
        "parent": None if parent is None else str(parent),
        "order": int(program.get("iteration_found", 0)),
        # A seed is scored even when it is invalid, as the level that gains are measured from.
        "score": score if math.isfinite(score) and (parent is None or not error) else None,
        "error": error,
        "copy": bool(metadata.get("migrant")),
    }
