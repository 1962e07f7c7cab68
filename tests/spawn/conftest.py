import asyncio

import pytest
from langgraph.graph import START, MessagesState, StateGraph


@pytest.fixture
def host():
    """Build a user's graph around one node."""

    def build(node, checkpointer=None):
        graph = StateGraph(MessagesState).add_node("search", node).add_edge(START, "search")
        return graph.compile(checkpointer=checkpointer)

    return build


@pytest.fixture(params=["sync", "async"])
def call(request):
    """Invoke a graph one way or the other."""
    if request.param == "sync":
        return lambda graph, *args: graph.invoke(*args)
    return lambda graph, *args: asyncio.run(graph.ainvoke(*args))
