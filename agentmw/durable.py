"""What a node needs to keep its progress in a private subgraph, which shares the host's checkpointer.

LangGraph ties a subgraph's progress to one checkpoint of its host and to one attempt of the node, so after
`update_state` or under a `RetryPolicy` it would start afresh and repeat side effects. None of what is read
here is public. Should it change, the nodes' tests of updates and retries fail.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.errors import GraphInterrupt

from agentmw.flow import Call, Flow

_RUNTIME = "__pregel_runtime"


def as_host(host: RunnableConfig, step: RunnableConfig) -> RunnableConfig:
    """Interrupts belong to the subgraph's step. Traces, streams and the runtime remain the host node's."""
    runtime = {_RUNTIME: found} if (found := _internal(host, "runtime")) else {}
    return {**host, "configurable": {**step["configurable"], **runtime}}


@contextmanager
def retriable(config: RunnableConfig) -> Iterator[dict[str, Any]]:
    """Let a retry find the subgraph again, if it was the node's only one.

    LangGraph numbers a node's subgraphs on across attempts, so a failure takes the number back. What is put
    in the dictionary reaches the next attempt too, with or without a checkpointer.
    """
    scratchpad = _internal(config, "scratchpad")
    counter = getattr(scratchpad, "subgraph_counter", None)
    kept = counter.kept if isinstance(counter, _Rewound) else {}
    try:
        yield kept
    except Exception:
        if counter and counter() <= 1:
            object.__setattr__(scratchpad, "subgraph_counter", _Rewound(kept))
        raise


def host_checkpoint(config: RunnableConfig) -> str:
    return str(config.get("configurable", {}).get("checkpoint_map", {}).get(_host_namespace(config), ""))


def outer_checkpoints(config: RunnableConfig) -> dict[str, str]:
    """By namespace, the checkpoints of the graphs in which the host is itself a subgraph."""
    ids = config.get("configurable", {}).get("checkpoint_map", {})
    return {namespace: id for namespace, id in ids.items() if namespace != _host_namespace(config)}


def replaced_checkpoints(config: RunnableConfig, outer: str | None = None) -> Flow[list[str]]:
    """The checkpoints that `update_state` has replaced, newest first, in the host or an `outer` namespace.

    An update to any checkpoint but the latest is time travel, and replaces nothing.
    """
    if not isinstance(_internal(config, "checkpointer"), BaseCheckpointSaver):
        return []
    if outer is None and not _internal(config, "resuming"):
        return []
    history = {"checkpoint_ns": _host_namespace(config) if outer is None else outer}
    current = host_checkpoint(config) if outer is None else outer_checkpoints(config)[outer]
    found = yield checkpoints(config, history | {"checkpoint_id": current}, limit=1)
    replaced = []
    while found and found[0].metadata.get("source") == "update" and (parent := found[0].parent_config):
        found = yield checkpoints(config, history, before=found[0].config, limit=1)
        if [saved.checkpoint["id"] for saved in found] != [parent["configurable"]["checkpoint_id"]]:
            break
        replaced.append(found[0].checkpoint["id"])
    return replaced


def checkpoints(config: RunnableConfig, where: dict[str, str] | None = None, **query: Any) -> Call:
    """List the thread's checkpoints, by default in every namespace."""
    saver: BaseCheckpointSaver[Any] = _internal(config, "checkpointer")
    place: RunnableConfig = {
        "configurable": {"thread_id": str(config["configurable"]["thread_id"]), **(where or {})}
    }

    async def alist() -> list[CheckpointTuple]:
        return [saved async for saved in saver.alist(place, **query)]

    return Call(lambda: list(saver.list(place, **query)), alist)


class _Rewound:
    """A subgraph counter at zero. It is the one thing of ours that the next attempt is handed."""

    def __init__(self, kept: dict[str, Any]) -> None:
        self.kept, self._numbers = kept, count()

    def __call__(self) -> int:
        return next(self._numbers)


def _host_namespace(config: RunnableConfig) -> str:
    return str(config.get("configurable", {}).get("checkpoint_ns", "").rpartition("|")[0])


def _internal(config: RunnableConfig, name: str) -> Any:
    return config.get("configurable", {}).get(f"__pregel_{name}")


@contextmanager
def pausing_once() -> Iterator[None]:
    """A task's interrupt is reported by the task and again by each scope around it. The host gets one."""
    try:
        yield
    except GraphInterrupt as pause:
        raise GraphInterrupt(tuple({each.id: each for each in pause.args[0]}.values())) from None


def resumable(config: RunnableConfig) -> bool:
    return bool(config.get("configurable", {}).get("__pregel_checkpointer"))
