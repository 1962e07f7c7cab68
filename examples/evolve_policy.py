"""Record searches, evolve a policy on them, and run it live. Needs no model, and takes a few seconds."""

import tempfile
from pathlib import Path
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from agentmw import ExplorationSupervisor, Recorder
from agentmw.explore import Objective, circle_packing, evolve, load_worlds

problem = circle_packing(10)


class State(TypedDict):
    seed: Any
    random_seed: int
    exploration: dict


def search(policy, random_seeds, callbacks=()):
    node = ExplorationSupervisor(problem.attempt, problem.evaluate, policy=policy, width=6, depth=6)
    graph = StateGraph(State).add_node("explore", node).add_edge(START, "explore").compile()
    inputs = [{"seed": problem.seed, "random_seed": seed} for seed in random_seeds]
    return [graph.invoke(each, {"callbacks": list(callbacks)})["exploration"] for each in inputs]


with tempfile.TemporaryDirectory() as folder:
    store, policy = Path(folder, "runs.db"), Path(folder, "policy.py")
    with Recorder(store) as recorder:
        search("full-grid", range(12), [recorder])

    evolution = evolve(load_worlds(store), objective=Objective("floor", floor=0.97))
    evolution.save(policy)
    print(
        f"In replay, held out: {evolution.held_out.calls:.1f} attempts keep {evolution.held_out.quality:.1%}"
    )

    for name in ("full-grid", policy):
        results = search(name, range(100, 105))
        attempts = sum(result["attempts"] for result in results) / len(results)
        score = sum(result["score"] for result in results) / len(results)
        print(f"Live, {Path(name).name}: {attempts:.1f} attempts, sum of radii {score:.4f}")
