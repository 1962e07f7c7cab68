"""A loop inside one node that keeps its finished turns across an interrupt or a crash.

Each turn is a step of a private subgraph, which shares the host's checkpointer. LangGraph's `@task` would
also do, but it waits for a worker of the host's own pool, which can deadlock under `max_concurrency`, and it
puts its results into the host's stream of updates.
"""

import operator
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Annotated, Any, TypeAlias, TypedDict

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.graph import END, START, StateGraph

from agentmw.flow import Call, Flow, invoke
from agentmw.node import Node

Turn: TypeAlias = Callable[[list[Any], RunnableConfig], Flow[tuple[list[Any], bool]]]
"""From the results so far to the new ones, and whether another turn follows."""

_RUNTIME = "__pregel_runtime"
_HOST = "__agentmw_host"
_UNDER = "agentmw_host_checkpoint"


def repeat(turn: Turn, start: list[Any], config: RunnableConfig, *, at_most: int) -> Flow[list[Any]]:
    """Take turns until one says that it is the last. The checkpointer must be able to store each result."""
    inner: RunnableConfig = {
        **config,
        "recursion_limit": at_most + 1,
        "metadata": {**config.get("metadata", {}), _UNDER: _host_checkpoint(config)["checkpoint_id"]},
        "configurable": {**config.get("configurable", {}), _HOST: (turn, config)},
    }
    try:
        progress: _Progress = yield invoke(_loop(), {"results": start}, inner)
    except Exception:
        _rewind(config)
        raise
    return progress["results"]


def inherited(config: RunnableConfig) -> Flow[list[Any]]:
    """The results of the loops that were under way when `update_state` replaced the host's checkpoint.

    LangGraph ties a subgraph's progress to one checkpoint of its host, so it would start them again.
    An update to any checkpoint but the latest is time travel, and inherits nothing.
    """
    configurable = config.get("configurable", {})
    saver = configurable.get("__pregel_checkpointer")
    if not (isinstance(saver, BaseCheckpointSaver) and configurable.get("__pregel_resuming")):
        return []
    thread = {"thread_id": str(configurable["thread_id"])}
    host = thread | _host_checkpoint(config)
    history = thread | {"checkpoint_ns": host["checkpoint_ns"]}
    found: list[CheckpointTuple] = yield _list(saver, host, limit=1)
    while found and found[0].metadata.get("source") == "update" and (parent := found[0].parent_config):
        replaced = parent["configurable"]["checkpoint_id"]
        found = yield _list(saver, history, before=found[0].config, limit=1)
        if [saved.checkpoint["id"] for saved in found] != [replaced]:
            break
        steps: list[CheckpointTuple] = yield _list(saver, thread, filter={_UNDER: replaced})
        latest = {  # of each loop, as several nodes may have run side by side
            step.config["configurable"]["checkpoint_ns"]: step.checkpoint["channel_values"].get("results", [])
            for step in sorted(steps, key=lambda step: step.checkpoint["id"])
        }
        if results := [result for loop in latest.values() for result in loop]:
            return results
    return []


def _rewind(config: RunnableConfig) -> None:
    """Let a `RetryPolicy` find the loop again, if it was the node's only subgraph.

    LangGraph numbers a node's subgraphs and counts on across attempts, so a retry would start a new one.
    """
    scratchpad = config.get("configurable", {}).get("__pregel_scratchpad")
    if (counter := getattr(scratchpad, "subgraph_counter", None)) and counter() == 1:
        object.__setattr__(scratchpad, "subgraph_counter", count().__next__)


def _host_checkpoint(config: RunnableConfig) -> dict[str, str]:
    configurable = config.get("configurable", {})
    namespace = configurable.get("checkpoint_ns", "").rpartition("|")[0]
    id = configurable.get("checkpoint_map", {}).get(namespace, "")
    return {"checkpoint_ns": namespace, "checkpoint_id": id}


def _list(saver: BaseCheckpointSaver[Any], where: dict[str, str], **query: Any) -> Call:
    async def alist() -> list[CheckpointTuple]:
        return [saved async for saved in saver.alist({"configurable": where}, **query)]

    return Call(lambda: list(saver.list({"configurable": where}, **query)), alist)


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
        results, more = yield from turn(state["results"], {**host, "configurable": configurable})
        return {"results": results, "more": more}


@cache
def _loop() -> Runnable[Any, Any]:
    graph = StateGraph(_Progress)
    graph.add_node("action", _TakeTurn())
    graph.add_edge(START, "action")
    graph.add_conditional_edges("action", lambda state: "action" if state["more"] else END)
    return graph.compile(name="chunk")
