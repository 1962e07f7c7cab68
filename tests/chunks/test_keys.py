import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt

from agentmw import AgentmwError, ChunkExecutor
from agentmw.chunks import idempotency_key
from agentmw.envs import ToolEnvironment
from agentmw.middleware import ChunkMiddleware
from agentmw.models import ScriptedModel
from tests.chunks.desk import THREAD, reply, results

GO = {"messages": [("user", "Go.")]}
both = pytest.mark.parametrize("kind", ["executor", "middleware"])


def agent_of(kind, act, *calls, saver=None, **node):
    """Its model always writes the same calls under the same ids, as some servers do."""

    def pay(what: str) -> str:
        """Pay."""
        act(what, idempotency_key())
        return what

    def respond(messages):
        return (
            reply(*calls).model_copy(update={"id": None})
            if messages[-1].type == "human"
            else AIMessage("Done.")
        )

    model = ScriptedModel(replies=respond)
    if kind == "middleware":
        return create_agent(model, [pay], middleware=[ChunkMiddleware()], checkpointer=saver)
    graph = StateGraph(MessagesState).add_node("model", lambda s: {"messages": model.invoke(s["messages"])})
    graph.add_node("tools", ChunkExecutor(ToolEnvironment([pay], raise_errors=True)), **node)
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer=saver)


@both
@pytest.mark.parametrize("saver", [None, InMemorySaver()])
async def test_keys_differ_between_equal_calls_turns_and_threads(kind, saver, host):
    keys = []
    agent = agent_of(kind, lambda what, key: keys.append(key), "pay a", "pay b", saver=saver)
    for thread in "112":
        await host.call(agent, GO, {"configurable": {"thread_id": thread}})
    assert len(set(keys)) == len(keys) == 6


def test_keys_differ_between_identical_calls_and_branches_of_one_step():
    def pay(what: str) -> str:
        """Pay."""
        return idempotency_key()

    graph = StateGraph(MessagesState).add_node("tools", ChunkExecutor([pay]))
    graph.add_conditional_edges(START, lambda state: [Send("tools", state)] * 2)
    assert len(set(results(graph.compile().invoke({"messages": [reply("pay a", "pay a")]})))) == 4


@both
async def test_a_key_lasts_through_pauses_and_updates(kind, host):
    seen = []

    def act(what, key):
        seen.append((what, key))
        if what == "b":
            interrupt("Sure?")
            interrupt("Really?")

    agent = agent_of(kind, act, "pay a", "pay b", saver=InMemorySaver())
    await host.call(agent, GO)
    await host.call(agent, Command(resume="yes"))
    for _ in range(2):
        agent.update_state(THREAD, {"messages": []}, as_node="model")
    await host.call(agent, None)
    assert [what for what, _ in seen] == list("abbb")
    assert len(set(seen)) == len({key for _, key in seen}) == 2


@both
@pytest.mark.parametrize("way", ["replay", "update"])
def test_a_fork_of_a_thread_gets_new_keys(kind, way):
    keys = []
    agent = agent_of(kind, lambda what, key: keys.append(key), "pay a", saver=InMemorySaver())
    agent.invoke(GO, THREAD)
    before = next(state for state in agent.get_state_history(THREAD) if state.next == ("tools",)).config
    for _ in range(2):
        agent.invoke(None, before if way == "replay" else agent.update_state(before, {"messages": []}))
    assert len(set(keys)) == len(keys) == 3


@pytest.mark.parametrize("saver", [None, InMemorySaver()])
def test_a_retry_keeps_the_keys(saver):
    seen = []

    def act(what, key):
        seen.append((what, key))
        if len(seen) == 2:
            raise ConnectionError

    agent_of(
        "executor", act, "pay a", "pay b", saver=saver, retry_policy=RetryPolicy(0, jitter=False)
    ).invoke(GO, THREAD)
    assert len(seen) > len(set(seen)) == 2


def test_an_agent_inside_a_tool_does_not_inherit_the_key():
    def inner(what, key):
        graph = StateGraph(MessagesState).add_node("n", lambda state: idempotency_key()).add_edge(START, "n")
        graph.compile().invoke(GO)

    with pytest.raises(AgentmwError, match="no idempotency key"):
        agent_of("executor", inner, "pay a").invoke(GO)


def pay_and_log(kind, folder, input):
    def act(what, key):
        with (folder / "ledger").open("a") as ledger:
            print(what, key, file=ledger)
        if what == "b" and input:
            os.kill(os.getpid(), signal.SIGKILL)

    with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent_of(kind, act, "pay a", "pay b", "pay c", saver=saver).invoke(input, THREAD, durability="sync")


def test_the_action_that_a_kill_cut_off_comes_again_with_its_key(tmp_path):
    folders = {kind: tmp_path / kind for kind in ("executor", "middleware")}
    subprocess.run(
        [sys.executable, "-m", "tests.chunks.test_keys", *folders.values()],
        cwd=Path(__file__).parents[2],
        check=True,
    )
    for kind, folder in folders.items():
        pay_and_log(kind, folder, None)
        lines = (folder / "ledger").read_text().splitlines()
        assert [line[0] for line in lines] == list("abbc")
        assert len({line.split()[1] for line in lines}) == len(set(lines)) == 3


if __name__ == "__main__":  # One fork for each victim, so that the imports are paid for once.
    for folder in map(Path, sys.argv[1:]):
        folder.mkdir()
        if not os.fork():
            pay_and_log(folder.name, folder, GO)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
