"""Tools that log their effects, short ways to write replies, and the ways to host a graph."""

import asyncio
import time

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import interrupt

THREAD = {"configurable": {"thread_id": "1"}}


class Desk:
    def __init__(self):
        self.done = []
        self.mended = False
        self.tools = [
            tool(method) for method in (self.do, self.slow, self.pay, self.ask, self.crash, self.fail)
        ]
        self.tools[-1].handle_tool_error = True

    def do(self, what: str) -> str:
        """Do it."""
        self.done.append(what)
        return what

    def slow(self, what: str) -> str:
        """Do it late enough that a call beside it would finish first."""
        time.sleep(0.02)
        return self.do(what)

    def pay(self, what: str) -> str:
        """Do something that needs approval."""
        return self.do(what)

    def ask(self, what: str) -> str:
        """Pause for an answer."""
        return self.do(f"{what}:{interrupt(what)}")

    def crash(self, what: str) -> str:
        """Raise until mended."""
        if not self.mended:
            raise RuntimeError(what)
        return self.do(what)

    def fail(self, what: str) -> str:
        """Report a failure."""
        raise ToolException(f"cannot {what}")


def reply(*calls, broken=False, content=""):
    """`reply("do a")` calls `do` with `what="a"`, under the id "a"."""
    return AIMessage(
        content,
        tool_calls=[
            {"name": name, "args": {"what": what}, "id": what} for name, what in map(str.split, calls)
        ],
        invalid_tool_calls=[{"name": "do", "args": '{"what', "id": "broken", "error": None}]
        if broken
        else [],
    )


def results(state):
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]


class Host:
    """Calls a graph through `invoke` or `ainvoke`."""

    def __init__(self, mode):
        self.mode = mode

    async def call(self, graph, input, config=THREAD):
        if self.mode == "async":
            return await graph.ainvoke(input, config)
        return await asyncio.to_thread(graph.invoke, input, config)


@pytest.fixture(params=["sync", "async"])
def host(request):
    return Host(request.param)


@pytest.fixture(params=["memory", "sqlite"])
async def saver(request, host):
    if request.param == "memory":
        yield InMemorySaver()
    elif host.mode == "sync":
        with SqliteSaver.from_conn_string(":memory:") as saver:
            yield saver
    else:
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            yield saver
