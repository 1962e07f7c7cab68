import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, interrupt

from agentmw import AgentmwError, ChunkExecutor, Recorder
from agentmw.chunks.rules import Stop
from agentmw.envs import Environment, Outcome, ToolEnvironment, make_env
from agentmw.runs import Store
from tests.chunks.desk import THREAD, Desk, reply, results


def graph_of(node, schema=MessagesState, context_schema=None, **options):
    graph = StateGraph(schema, context_schema=context_schema)
    return graph.add_node("tools", node).add_edge(START, "tools").compile(**options)


async def test_calls_take_effect_in_order(host):
    """https://github.com/langchain-ai/langgraphjs/issues/861"""
    desk = Desk()
    state = await host.call(
        graph_of(ChunkExecutor(desk.tools)), {"messages": [reply("slow a", "do b", "do c")]}
    )
    assert desk.done == results(state) == ["a", "b", "c"]


@given(
    st.lists(st.sampled_from(["do", "do", "do", "fail", "crash", "missing"]), max_size=6), st.integers(1, 5)
)
def test_the_longest_sound_prefix_runs_and_every_call_is_answered(names, limit):
    """https://github.com/langchain-ai/langgraphjs/issues/861"""
    desk = Desk()
    message = reply(*(f"{name} {at}" for at, name in enumerate(names)))
    answers = ChunkExecutor(desk.tools, max_actions=limit).invoke({"messages": [message]})["messages"]
    good = next((at for at, name in enumerate(names) if name != "do"), len(names))
    assert desk.done == [str(at) for at in range(min(good, limit))]
    assert [answer.tool_call_id for answer in answers] == [call["id"] for call in message.tool_calls]
    why = Stop.FAILED if good < limit else Stop.LIMIT
    assert all(answer.content == why.value for answer in answers[min(good + 1, limit) :])
    assert all(answer.status == "error" for answer in answers[min(good, limit) :])


def test_an_unparseable_call_voids_the_reply():
    desk = Desk()
    state = graph_of(ChunkExecutor(desk.tools)).invoke({"messages": [reply("do a", broken=True)]})
    assert desk.done == []
    assert results(state) == [Stop.VOID.value, Stop.MALFORMED.value]


@pytest.mark.parametrize("id", [None, "", "same"])
def test_calls_need_no_distinct_ids(id):
    desk = Desk()
    message = AIMessage("", tool_calls=[{"name": "do", "args": {"what": what}, "id": id} for what in "ab"])
    assert results(ChunkExecutor(desk.tools).invoke({"messages": [message]})) == desk.done == ["a", "b"]


def test_a_reviewers_rejection_stops_the_chunk():
    desk = Desk()
    rejection = ToolMessage("No.", tool_call_id="b", status="error")
    state = graph_of(ChunkExecutor(desk.tools)).invoke(
        {"messages": [reply("do a", "do b", "do c"), rejection]}
    )
    assert desk.done == ["a"]
    assert results(state) == ["No.", "a", Stop.FAILED.value]


async def test_each_pause_gets_its_own_answer_and_nothing_repeats(host, saver):
    """https://github.com/langchain-ai/langgraph/pull/3126
    https://github.com/langchain-ai/langgraph/issues/6533
    """
    desk = Desk()

    def rebuilt():
        return graph_of(ChunkExecutor(desk.tools), checkpointer=saver)

    state = await host.call(rebuilt(), {"messages": [reply("do a", "ask b", "do c", "ask d", "do e")]})
    assert ([pause.value for pause in state["__interrupt__"]], desk.done) == (["b"], ["a"])
    state = await host.call(rebuilt(), Command(resume="yes"))
    (pause,) = state["__interrupt__"]
    assert pause.value == "d"
    state = await host.call(rebuilt(), Command(resume={pause.id: "sure"}))
    assert desk.done == results(state) == ["a", "b:yes", "c", "d:sure", "e"]


@pytest.mark.parametrize(
    "way", ["with an update", "by checkpoint id", "saving only on exit", "from a parent"]
)
def test_no_way_of_resuming_repeats_an_action(way):
    async def confirm(what: str) -> str:
        """Ask twice."""
        return desk.do(interrupt("Sure?") + interrupt("Really?"))

    desk = Desk()
    node = ChunkExecutor([confirm, *desk.tools])
    graph = graph_of(graph_of(node) if way == "from a parent" else node, checkpointer=InMemorySaver())
    durability = "exit" if way == "saving only on exit" else "sync"
    graph.invoke({"messages": [reply("do a", "confirm b", "do c")]}, THREAD, durability=durability)
    for answer in "xy":
        update = {"messages": [HumanMessage("Go on.")]} if way == "with an update" else None
        config = graph.get_state(THREAD).config if way == "by checkpoint id" else THREAD
        graph.invoke(Command(resume=answer, update=update), config, durability=durability)
    assert desk.done == ["a", "xy", "c"]


class Noted(MessagesState):
    note: str


def planned(desk, *calls, **options):
    """A model that writes one reply, and then the executor."""
    graph = StateGraph(Noted).add_node("model", lambda state: {"messages": [edited(*calls)]})
    graph.add_node("tools", ChunkExecutor(ToolEnvironment(desk.tools, raise_errors=True)))
    return graph.add_edge(START, "model").add_edge("model", "tools").compile(**options)


def edited(*calls):
    return reply(*calls).model_copy(update={"id": "reply"})


async def test_update_state_on_a_paused_thread_repeats_nothing(host, saver):
    desk = Desk()
    graph = planned(desk, "do a", "ask b", "do c", "ask d", "crash e", checkpointer=saver)

    async def update(note):
        return await asyncio.to_thread(graph.update_state, THREAD, {"note": note}, as_node="model")

    await host.call(graph, {"messages": []})
    await update("once")
    await update("twice")
    await host.call(graph, Command(resume="yes"))
    state = await host.call(graph, None, await update("by checkpoint id"))
    assert [pause.value for pause in state["__interrupt__"]] == ["d"]
    with pytest.raises(RuntimeError):
        await host.call(graph, Command(resume="sure"))
    desk.mended = True
    await update("after a crash")
    assert results(await host.call(graph, None)) == desk.done == ["a", "b:yes", "c", "d:sure", "e"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_update_state_on_a_paused_subgraph_repeats_nothing(durability):
    desk = Desk()
    graph = graph_of(planned(desk, "do a", "ask b"), Noted, checkpointer=InMemorySaver())
    graph.invoke({"messages": []}, THREAD, durability=durability)
    paused = graph.get_state(THREAD, subgraphs=True).tasks[0].state.config
    graph.update_state(paused, {"note": "seen"}, as_node="model")
    assert results(graph.invoke(Command(resume="yes"), THREAD)) == desk.done == ["a", "b:yes"]


@pytest.mark.parametrize("way", ["update_state", "Command"])
@pytest.mark.parametrize(
    ("edit", "done", "answers"),
    [
        (edited("do a", "ask B", "do c"), ["a", "B:yes", "c"], ["a", "B:yes", "c"]),
        (edited("do a"), ["a"], ["a"]),
        (edited("do z"), ["a", "z"], ["z"]),
        (ToolMessage("No.", tool_call_id="b", status="error"), ["a"], ["No.", "a", Stop.FAILED.value]),
    ],
)
def test_a_reviewer_can_edit_or_reject_the_paused_call(way, edit, done, answers):
    desk = Desk()
    graph = planned(desk, "do a", "ask b", "do c", checkpointer=InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    update = {"messages": [edit]}
    if way == "update_state":
        graph.update_state(THREAD, update)
    state = graph.invoke(Command(resume="yes", update=update if way == "Command" else None), THREAD)
    assert (desk.done, results(state)) == (done, answers)


def test_an_edit_to_a_finished_call_is_refused_until_it_is_undone():
    desk = Desk()
    graph = planned(desk, "do a", "ask b", checkpointer=InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    graph.update_state(THREAD, {"messages": [edited("pay a", "ask b")]})
    with pytest.raises(AgentmwError, match="'a' was edited, but it had already run"):
        graph.invoke(Command(resume="yes"), THREAD)
    graph.update_state(THREAD, {"messages": [edited("do a", "ask b")]}, as_node="model")
    assert results(graph.invoke(Command(resume="yes"), THREAD)) == desk.done == ["a", "b:yes"]


def test_an_environment_that_changes_its_arguments_leaves_the_reply_alone():
    class Popping(Environment):
        def step(self, action):
            return Outcome(action.args.pop("what"))

    state = graph_of(ChunkExecutor(Popping())).invoke({"messages": [reply("do a")]})
    assert state["messages"][0].tool_calls == reply("do a").tool_calls


@pytest.mark.parametrize("way", ["replay", "fork"])
def test_time_travel_to_before_a_chunk_runs_it_again(way):
    desk = Desk()
    graph = planned(desk, "do a", "ask b", checkpointer=InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    before = graph.get_state(THREAD).config
    graph.update_state(THREAD, {"note": "seen"})
    graph.invoke(Command(resume="yes"), THREAD)
    graph.invoke(None, before if way == "replay" else graph.update_state(before, {"note": "again"}))
    assert results(graph.invoke(Command(resume="no"), THREAD)) == ["a", "b:no"]
    assert desk.done == ["a", "b:yes", "a", "b:no"]


def test_the_later_of_two_writes_to_a_key_without_a_reducer_stands():
    def note(what: str, runtime: ToolRuntime) -> Command:
        """Take a note."""
        answer = ToolMessage(what, tool_call_id=runtime.tool_call_id)
        return Command(update={"note": what, "messages": [answer]})

    state = graph_of(ChunkExecutor([note]), Noted).invoke({"messages": [reply("note a", "note b")]})
    assert (state["note"], results(state)) == ("b", ["a", "b"])


async def test_a_retry_after_a_crash_skips_what_finished(host, saver):
    desk = Desk()
    graph = graph_of(ChunkExecutor(ToolEnvironment(desk.tools, raise_errors=True)), checkpointer=saver)
    with pytest.raises(RuntimeError, match="b"):
        await host.call(graph, {"messages": [reply("do a", "crash b", "do c")]})
    desk.mended = True
    assert results(await host.call(graph, None)) == desk.done == ["a", "b", "c"]


async def test_a_retry_policy_skips_what_finished(host, saver):
    attempts = []

    def flaky(what: str) -> str:
        """Work at the third attempt."""
        attempts.append(what)
        if len(attempts) < 3:
            raise ConnectionError
        return desk.do(what)

    desk = Desk()
    node = ChunkExecutor(ToolEnvironment([flaky, *desk.tools], raise_errors=True))
    graph = StateGraph(MessagesState).add_node("tools", node, retry_policy=RetryPolicy(0, jitter=False))
    graph = graph.add_edge(START, "tools").compile(checkpointer=saver)
    await host.call(graph, {"messages": [reply("do a", "flaky b", "ask c")]})
    assert results(await host.call(graph, Command(resume="yes"))) == desk.done == ["a", "b", "c:yes"]


def test_the_state_may_be_a_dataclass_with_slots():
    @dataclass(slots=True)
    class State:
        messages: Annotated[list, operator.add]

    assert results(graph_of(ChunkExecutor(Desk().tools), State).invoke({"messages": [reply("do a")]})) == [
        "a"
    ]


async def test_the_next_chunk_on_a_thread_starts_afresh(host, saver):
    desk = Desk()
    graph = graph_of(ChunkExecutor(desk.tools), checkpointer=saver)
    await host.call(graph, {"messages": [reply("do a", "ask b")]})
    await host.call(graph, {"messages": [HumanMessage("Never mind."), reply("do c", "do d")]})
    assert desk.done == ["a", "c", "d"]


async def test_tight_limits_on_the_host_do_not_stall_it(host):
    desk = Desk()
    graph = graph_of(ChunkExecutor(desk.tools)).with_config(max_concurrency=1, recursion_limit=2)
    await asyncio.wait_for(host.call(graph, {"messages": [reply(*(f"do {n}" for n in range(6)))]}), 30)
    assert len(desk.done) == 6


def test_tools_see_the_hosts_runtime_and_write_to_its_streams():
    @dataclass
    class Context:
        user: str

    class State(MessagesState):
        plan: str

    def whoami(what: str, runtime: ToolRuntime[Context]) -> str:
        """Describe the run."""
        runtime.stream_writer(what)
        runtime.store.put(("seen",), what, {})
        return f"{runtime.context.user} {runtime.state['plan']} {runtime.tool_call_id}"

    store = InMemoryStore()
    graph = graph_of(ChunkExecutor([whoami]), State, Context, store=store)
    start = {"messages": [reply("whoami a", "whoami b")], "plan": "gold"}
    *custom, (_, update) = graph.stream(start, context=Context("ada"), stream_mode=["custom", "updates"])
    assert custom == [("custom", "a"), ("custom", "b")]
    assert results(update["tools"]) == ["ada gold a", "ada gold b"]
    assert len(store.search(("seen",))) == 2


async def test_commands_and_artifacts_survive_a_pause(host, saver):
    class State(MessagesState):
        cart: Annotated[list, operator.add]

    def add(what: str, runtime: ToolRuntime) -> Command:
        """Add to the cart."""
        answer = ToolMessage("added", tool_call_id=runtime.tool_call_id)
        return Command(update={"cart": [what], "messages": [answer]})

    @tool(response_format="content_and_artifact")
    def look(what: str) -> tuple:
        """Look something up."""
        return "found", {"rows": 3}

    graph = graph_of(ChunkExecutor([add, look, *Desk().tools]), State, checkpointer=saver)
    await host.call(graph, {"messages": [reply("add a", "look b", "ask c", "add d")]})
    state = await host.call(graph, Command(resume="yes"))
    assert (state["cart"], results(state)) == (["a", "d"], ["added", "found", "c:yes", "added"])
    assert state["messages"][2].artifact == {"rows": 3}


def test_a_tool_that_hands_off_ends_the_chunk():
    def transfer(what: str, runtime: ToolRuntime) -> Command:
        """Hand over."""
        return Command(
            goto="other", update={"messages": [ToolMessage("bye", tool_call_id=runtime.tool_call_id)]}
        )

    desk = Desk()
    graph = StateGraph(MessagesState).add_node("tools", ChunkExecutor([transfer, *desk.tools]))
    graph.add_node("other", lambda state: desk.done.append("other")).add_edge(START, "tools")
    state = graph.compile().invoke({"messages": [reply("transfer a", "do b")]})
    assert (desk.done, results(state)) == (["other"], ["bye", Stop.DONE.value])


def test_a_tool_can_hand_off_to_the_parent_graph():
    def transfer(what: str) -> Command:
        """Hand over."""
        return Command(goto="other", graph=Command.PARENT)

    desk = Desk()
    graph = StateGraph(MessagesState).add_node("agent", graph_of(ChunkExecutor([transfer, *desk.tools])))
    graph.add_node("other", lambda state: desk.done.append("other")).add_edge(START, "agent")
    graph.compile().invoke({"messages": [reply("do a", "transfer b", "do c")]})
    assert desk.done == ["a", "other"]


def test_the_chunk_stops_when_the_game_ends():
    pytest.importorskip("textarena")
    env = make_env("textarena:FrozenLake-v0?size=2&num_holes=0")
    moves = ["down", "right", "up"]
    message = AIMessage("", tool_calls=[{"name": "act", "args": {"command": m}, "id": m} for m in moves])
    last = graph_of(ChunkExecutor(lambda state: env)).invoke({"messages": [message]})["messages"][-1]
    assert last.content == Stop.DONE.value
    assert last.response_metadata["agentmw"] == {"done": True, "won": True, "score": 1.0, "not_run": "done"}


async def test_each_action_is_recorded_once_under_one_chunk(host, tmp_path):
    with Recorder(tmp_path / "runs.db") as recorder:
        graph = graph_of(ChunkExecutor(Desk().tools), checkpointer=InMemorySaver())
        config = {**THREAD, "callbacks": [recorder]}
        await host.call(graph, {"messages": [reply("do a", "ask b", "fail c", "do d")]}, config)
        await host.call(graph, Command(resume="yes"), config)
    with Store(tmp_path / "runs.db") as store:
        steps = [step for run in store.runs() for step in run.steps]
    assert [(step.call_id, bool(step.error)) for step in steps] == [("a", False), ("b", False), ("c", True)]
    assert len({step.chunk for step in steps} - {None}) == 1 and all(step.chunk for step in steps)


def test_mistakes_name_their_remedy():
    class NoMessages(TypedDict):
        question: str

    class Mute(Environment):
        def step(self, action):
            pass

    tools = Desk().tools
    with pytest.raises(AgentmwError, match="add_messages"):
        graph_of(ChunkExecutor(tools), NoMessages).invoke({"question": "?"})
    with pytest.raises(AgentmwError, match="after the node that calls the model"):
        graph_of(ChunkExecutor(tools)).invoke({"messages": ["hello"]})
    with pytest.raises(AgentmwError, match="step returned NoneType"):
        ChunkExecutor(Mute()).invoke({"messages": [reply("do a")]})
    with pytest.raises(AgentmwError, match="max_actions"):
        ChunkExecutor(tools, max_actions=0)
