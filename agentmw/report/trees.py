"""A run's search trees, laid out with depth across and leaves down."""

from collections.abc import Iterator, Sequence
from typing import Any

import networkx as nx

from agentmw.report.text import call_text, shown
from agentmw.runs.record import Step

UNTRIED = 2
"""How many of a decision's likeliest untried candidates are drawn."""
LABEL = 36
REPLY = "reply in words"

Tree = dict[str, Any]


def trees(steps: Sequence[Step]) -> list[Tree]:
    return [*_actions(steps), *_attempts(steps)]


def _actions(steps: Sequence[Step]) -> Iterator[Tree]:
    """JevSpawn's. An action's parent is a decision, whose parent is the action before."""
    tried: dict[str | None, list[Step]] = {}
    for step in steps:
        if step.kind == "tool" and "probability" in step.meta:
            tried.setdefault(step.parent, []).append(step)
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_node("", label="start", state="committed")
    reached: dict[str | None, str] = {}  # the node that stands for the state after each step
    for step in steps:
        here = reached.get(step.parent, "")
        reached.setdefault(step.id, here)
        options = {
            action.id: {
                "label": call_text(action.name, action.input),
                "state": _state(action),
                "probability": action.meta["probability"],
                "note": shown(action.error or action.output, 200),
            }
            for action in tried.get(step.id, ())
        }
        reached.update({id: id for id in options})
        on_path = graph.nodes[here]["state"] == "committed"
        for index, option in enumerate(_untried(step, [each["label"] for each in options.values()], on_path)):
            options[f"{step.id}/{index}"] = option
            if option["state"] == "committed":
                reached[step.id] = f"{step.id}/{index}"
        for id, option in sorted(options.items(), key=lambda item: -item[1]["probability"]):
            graph.add_node(id, **option | {"label": shown(option["label"], LABEL)})
            graph.add_edge(here, id)
    if len(graph) > 1:
        yield {"kind": "actions", "nodes": _laid_out(graph, "")}


def _untried(decision: Step, tried: Sequence[str], on_path: bool) -> Iterator[dict[str, Any]]:
    """The search does not run a call that it hands to the agent, or a reply, and yet they are its choice."""
    calls = [each for each in decision.meta.get("candidates", ()) if "tool" in each]
    offered = {call_text(each["tool"], each.get("args")): each["probability"] for each in reversed(calls)}
    if "reply_probability" in decision.meta:
        offered[REPLY] = decision.meta["reply_probability"]
    if not (ranked := sorted(offered, key=lambda label: -offered[label])):
        return
    if decision.committed:
        chosen = [call_text(**call["function"]) for call in decision.output.get("tool_calls", ())]
    else:
        chosen = [REPLY] if on_path and not tried and ranked[0] == REPLY else []
    for index, label in enumerate(label for label in ranked if label not in tried):
        if label in chosen or index < UNTRIED:
            state = "committed" if label in chosen else "untried"
            yield {"label": label, "state": state, "probability": offered[label]}


def _attempts(steps: Sequence[Step]) -> Iterator[Tree]:
    searches: dict[str, list[Step]] = {}
    for step in steps:
        if step.kind == "attempt":
            searches.setdefault(step.meta.get("search", ""), []).append(step)
    for root, *attempts in searches.values():
        graph: nx.DiGraph[str] = nx.DiGraph()
        for step in (root, *attempts):
            if step is not root:
                graph.add_edge(str(step.parent) if step.parent in graph else root.id, step.id)
            label = "failed" if step.score is None else f"{step.score:.5g}"
            graph.add_node(step.id, label=label, state=_state(step), note=shown(step.error, 200))
        yield {"kind": "attempts", "nodes": _laid_out(graph, root.id)}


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
