"""A run's search trees, laid out with depth across and leaves down."""

from collections.abc import Iterator, Sequence
from typing import Any

import networkx as nx

from agentmw.report.text import call_text, shown
from agentmw.runs.record import Step

UNTRIED = 2
"""How many of a decision's likeliest untried candidates are drawn."""
LABEL = 36

Tree = dict[str, Any]


def trees(steps: Sequence[Step]) -> list[Tree]:
    return [*_actions(steps), *_attempts(steps)]


def _actions(steps: Sequence[Step]) -> Iterator[Tree]:
    """JevSpawn's. An action's parent is a decision, whose parent is the action before."""
    by_id, graph = {step.id: step for step in steps}, nx.DiGraph[str]()
    tried: dict[str, list[str]] = {}
    graph.add_node("", label="start", state="committed")

    def origin(decision: Step | None) -> str:
        while decision and decision.id not in graph:
            decision = by_id.get(decision.parent or "")
        return decision.id if decision else ""

    for step in steps:
        if step.kind == "tool" and "probability" in step.meta:
            label, parent = call_text(step.name, step.input), origin(by_id.get(step.parent or ""))
            tried.setdefault(step.parent or "", []).append(label)
            facts = {"probability": step.meta["probability"], "note": shown(step.output, 200)}
            graph.add_node(step.id, label=shown(label, LABEL), state=_state(step), **facts)
            graph.add_edge(parent, step.id)
    for step in steps:
        chosen = (step.output or {}).get("tool_calls", ()) if step.kind == "model" and step.committed else ()
        taken = [call_text(call["function"]["name"], call["function"]["arguments"]) for call in chosen]
        calls = [each for each in step.meta.get("candidates", ()) if "tool" in each]
        offered = [(call_text(each["tool"], each.get("args")), each["probability"]) for each in calls]
        others = sorted((o for o in offered if o[0] not in tried.get(step.id, ())), key=lambda o: -o[1])
        for index, (label, probability) in enumerate(others):
            if label in taken or index < UNTRIED:  # One that was handed to the agent's tool node is taken.
                id, state = f"{step.id}/{index}", "committed" if label in taken else "untried"
                graph.add_edge(origin(step), id)
                graph.add_node(id, label=shown(label, LABEL), state=state, probability=probability)
    if len(graph) > 1:
        yield {"kind": "actions", "nodes": _laid_out(graph, "")}


def _attempts(steps: Sequence[Step]) -> Iterator[Tree]:
    searches: dict[str, list[Step]] = {}
    for step in steps:
        if step.kind == "attempt":
            searches.setdefault(step.meta.get("search", ""), []).append(step)
    for root, *attempts in searches.values():
        graph = nx.DiGraph[str]()
        for step in (root, *attempts):
            if step is not root:
                graph.add_edge(str(step.parent) if step.parent in graph else root.id, step.id)
            label = "failed" if step.score is None else f"{step.score:.5g}"
            graph.add_node(step.id, label=label, state=_state(step), note=shown(step.error, 200))
        yield {"kind": "attempts", "policy": root.policy, "nodes": _laid_out(graph, root.id)}


def _state(step: Step) -> str:
    return "failed" if step.error is not None else "committed" if step.committed else "tried"


def _laid_out(graph: "nx.DiGraph[str]", root: str) -> list[dict[str, Any]]:
    """Each leaf has a row, and a parent sits between its children."""
    depths = nx.shortest_path_length(graph, root)
    rows: dict[str, float] = {}
    leaves = 0
    for id in nx.dfs_postorder_nodes(graph, root):
        if children := [rows[child] for child in graph[id]]:
            rows[id] = (min(children) + max(children)) / 2
        else:
            rows[id], leaves = leaves, leaves + 1
    places = {id: place for place, id in enumerate(rows)}
    return [
        {**graph.nodes[id], "x": depths[id], "y": row, "parent": next(map(places.get, graph.pred[id]), None)}
        for id, row in rows.items()
    ]
