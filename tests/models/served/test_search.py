import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from agentmw import AgentmwError, JevSpawn
from tests.spawn.parts import THREAD, Lock, results, summary

CODE = "longer than the search"


def test_a_search_resumes_after_its_server_dies(serve):
    server, model = serve("vllm", max_retries=1)

    def graph(lock, saver=None):
        builder = StateGraph(MessagesState).add_node("search", JevSpawn(model, lock, max_rounds=5))
        return builder.add_edge(START, "search").compile(checkpointer=saver)

    model.score(["Probe."], ["a", "b"])
    server.requests.clear()
    expected = graph(first := Lock(CODE)).invoke({"messages": []})
    whole = len(server.requests)
    assert whole >= 3

    server.requests.clear()
    server.gate = lambda: len(server.requests) == 3 and server.stop()
    saver = InMemorySaver()
    with pytest.raises(AgentmwError, match="Check that the server is running"):
        graph(Lock(CODE), saver).invoke({"messages": []}, THREAD)
    server.start()
    state = graph(lock := Lock(CODE), saver).invoke(None, THREAD)
    assert (results(state), summary(state), lock.typed) == (results(expected), summary(expected), first.typed)
    assert len(server.requests) == whole + 1, "only the question that was lost is asked again"
