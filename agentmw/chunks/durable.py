"""A loop inside one node that keeps its finished turns across an interrupt or a crash.

Each turn is a step of a private subgraph, which shares the host's checkpointer. LangGraph's `@task` would
also do, but it waits for a worker of the host's own pool, which can deadlock under `max_concurrency`, and it
puts its results into the host's stream of updates.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeAlias, TypedDict

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END, START, StateGraph

from agentmw.flow import Flow, invoke
from agentmw.node import Node

Turn: TypeAlias = Callable[[list[Any], RunnableConfig], Flow[tuple[Any, bool]]]
"""From the results so far to the next result, and whether another turn follows."""

_RUNTIME = "__pregel_runtime"
_HOST = "__agentmw_host"


def repeat(turn: Turn, config: RunnableConfig, *, at_most: int) -> Flow[list[Any]]:
    """Take turns until one says that it is the last. The checkpointer must be able to store each result."""
    inner: RunnableConfig = {
        **config,
        "recursion_limit": at_most + 1,
        "configurable": {**config.get("configurable", {}), _HOST: (turn, config)},
    }
    progress: _Progress = yield invoke(_loop(), {"results": []}, inner)
    return progress["results"]


class _Progress(TypedDict):
    results: Annotated[list[Any], operator.add]
    more: bool


class _TakeTurn(Node):
    def _flow(self, state: _Progress, config: RunnableConfig) -> Flow[_Progress]:
        # Interrupts belong to this step. Traces, streams and the runtime remain the host node's.
        configurable = dict(config["configurable"])
        turn, host = configurable.pop(_HOST)
        if runtime := host.get("configurable", {}).get(_RUNTIME):
            configurable[_RUNTIME] = runtime
        result, more = yield from turn(state["results"], {**host, "configurable": configurable})
        return {"results": [result], "more": more}


@cache
def _loop() -> Runnable[Any, Any]:
    graph = StateGraph(_Progress)
    graph.add_node("action", _TakeTurn())
    graph.add_edge(START, "action")
    graph.add_conditional_edges("action", lambda state: "action" if state["more"] else END)
    return graph.compile(name="chunk")
