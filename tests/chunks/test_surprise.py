import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from agentmw import AgentmwError, ChunkExecutor
from agentmw.chunks.rules import Stop
from agentmw.middleware import ChunkMiddleware
from agentmw.models import ScriptedModel
from tests.chunks.desk import THREAD, Desk, reply, results


@pytest.fixture(params=["executor", "middleware"])
def agent_of(request):
    def build(stop_when, *calls):
        desk, saver = Desk(), InMemorySaver()
        if request.param == "middleware":
            model, chunks = (
                ScriptedModel(replies=[reply(*calls), "Done."]),
                ChunkMiddleware(stop_when=stop_when),
            )
            return desk, create_agent(model, desk.tools, middleware=[chunks], checkpointer=saver)
        graph = StateGraph(MessagesState).add_node("model", lambda state: {"messages": [reply(*calls)]})
        graph.add_node("tools", ChunkExecutor(desk.tools, stop_when=stop_when))
        return desk, graph.add_edge(START, "model").add_edge("model", "tools").compile(checkpointer=saver)

    return build


async def test_each_result_is_judged_once_and_a_surprise_stops_the_rest(agent_of, host):
    judged = []

    def unexpected(call, result):
        judged.append((call["name"], result.content))
        return result.content.endswith("no")

    desk, agent = agent_of(unexpected, "do a", "ask b", "do c", "do d")
    await host.call(agent, {"messages": [("user", "Go.")]})
    state = await host.call(agent, Command(resume="no"))
    assert judged == [("do", "a"), ("ask", "b:no")]
    assert results(state) == [*desk.done, *[Stop.SURPRISE.value] * 2] and desk.done == ["a", "b:no"]


def test_a_predicate_that_raises_stops_the_chunk_and_keeps_the_result(agent_of, caplog):
    _, agent = agent_of(lambda call, result: 1 / 0, "do a", "do b")
    assert results(agent.invoke({"messages": [("user", "Go.")]}, THREAD)) == ["a", Stop.SURPRISE.value]
    assert "ZeroDivisionError" in caplog.text


def test_an_async_predicate_is_refused(agent_of):
    async def never(call, result):
        return False

    with pytest.raises(AgentmwError, match="plain function"):
        agent_of(never, "do a")
