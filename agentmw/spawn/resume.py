"""Find a search's journal again where LangGraph would start it afresh, and so repeat its side effects.

LangGraph ties a subgraph's progress to one checkpoint of its host, and to one attempt of the node.
None of what is read here is public; should it change, tests/spawn/test_node.py fails.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from agentmw.flow import Call, Flow


def label(config: RunnableConfig, checkpoint: str | None = None) -> dict[str, str]:
    """Metadata for a journal's checkpoints, which names the host's checkpoint and task."""
    task = config.get("metadata", {}).get("langgraph_path", ())
    return {"agentmw_search": " ".join(map(str, [checkpoint or _host(config)["checkpoint_id"], *task]))}


def inherited(config: RunnableConfig) -> Flow[list[Any]]:
    """The task results of the search that was under way when `update_state` replaced the host's checkpoint.

    An update to an older checkpoint is time travel, and inherits nothing.
    """
    configurable = config["configurable"]
    saver = configurable.get("__pregel_checkpointer")
    if not isinstance(saver, BaseCheckpointSaver) or not configurable.get("__pregel_resuming"):
        return []

    def find(where: dict[str, str], **query: Any) -> Call:
        place: RunnableConfig = {"configurable": {"thread_id": str(configurable["thread_id"]), **where}}

        async def afind() -> list[CheckpointTuple]:
            return [saved async for saved in saver.alist(place, **query)]

        return Call(lambda: list(saver.list(place, **query)), afind)

    host = _host(config)
    for_host = yield find(host, limit=1)
    while for_host and (update := for_host[0]).metadata.get("source") == "update" and update.parent_config:
        replaced = update.parent_config["configurable"]["checkpoint_id"]
        for_host = yield find({"checkpoint_ns": host["checkpoint_ns"]}, before=update.config, limit=1)
        if not for_host or for_host[0].checkpoint["id"] != replaced:
            break
        journals = yield find({}, filter=label(config, replaced))
        writes = (write for saved in journals for write in saved.pending_writes or ())
        if results := [value for _, channel, value in writes if channel == "__return__"]:
            return results
    return []


@contextmanager
def retriable(config: RunnableConfig) -> Iterator[None]:
    """LangGraph numbers a node's subgraphs on across a `RetryPolicy`'s attempts. Take our number back."""
    try:
        yield
    except Exception:
        pad = config.get("configurable", {}).get("__pregel_scratchpad")
        if pad and pad.subgraph_counter() == 1:
            object.__setattr__(pad, "subgraph_counter", itertools.count().__next__)
        raise


def _host(config: RunnableConfig) -> dict[str, str]:
    configurable = config["configurable"]
    namespace = configurable.get("checkpoint_ns", "").rpartition("|")[0]
    return {
        "checkpoint_ns": namespace,
        "checkpoint_id": configurable.get("checkpoint_map", {}).get(namespace, ""),
    }
