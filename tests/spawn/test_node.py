from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, RetryPolicy, interrupt

from agentmw import AgentmwError, JevSpawn, Recorder
from agentmw.envs import make_env, read_only
from agentmw.models import ScriptedModel, as_decision_model
from agentmw.runs import Store
from tests.spawn.parts import THREAD, Lock, desk, following, liking, results, says, summary

REFUND = {"messages": [("user", "Refund order A12, not B34.")]}


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver])
def test_the_winning_path_is_applied_and_appended(host, call, saver):
    lock = Lock()
    state = call(host(JevSpawn(ScriptedModel(), lock), saver()), {"messages": []}, THREAD)
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "ai", "tool"]
    assert state["messages"][1].tool_calls[0]["id"] == state["messages"][2].tool_call_id
    assert (results(state), lock.typed, summary(state)["stop"]) == (["typed b", "typed ba"], "ba", "won")


def test_a_thread_can_search_again(host):
    graph = host(JevSpawn(liking({"press a": 99}), Lock("aa"), max_rounds=1), InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    assert results(graph.invoke({"messages": [("user", "Go on.")]}, THREAD)) == ["typed a", "typed aa"]


def test_on_live_tools_only_reads_are_tried(host, call):
    log = []
    model = following("lookup A12", "refund P7")
    state = call(host(JevSpawn(model, desk(log))), REFUND)
    assert log == ["lookup A12", "refund P7"]
    assert state["messages"][-1].content == "All done."


def test_a_side_effect_is_never_taken_as_a_second_choice(host):
    log = []
    model = liking({"lookup A12": 30, "lookup B34": 30, "refund A12": 35}, replies=says("Sorry."))
    host(JevSpawn(model, desk(log), max_rounds=1)).invoke(REFUND)
    assert sorted(log) == ["lookup A12", "lookup B34"]


def test_a_side_effect_is_not_taken_when_a_reply_is_likelier(host):
    log = []
    model = liking({"lookup A12": 2.5, "refund A12": 3}, replies=says("Sorry."))
    state = host(JevSpawn(model, desk(log))).invoke({"messages": [("user", "About A12.")]})
    assert (log, summary(state)["stop"]) == ([], "submitted")


@pytest.mark.parametrize(
    ("text", "paid"),
    [
        ("It is $12.50.", [12.5]),
        ("Pay -3", [-3]),
        ("Not for A12.", []),
        (".50", []),
        ("5k", []),
        ("1,000", []),
    ],
)
def test_only_a_number_that_stands_alone_is_read_from_words(host, text, paid):
    log = []

    def pay(amount: float) -> str:
        """Pay."""
        log.append(amount)
        return "paid"

    host(JevSpawn(following("pay ", replies=lambda messages: text), [pay])).invoke(REFUND)
    assert log == paid


def test_each_side_effect_waits_for_its_own_approval_and_runs_once(host, call):
    log, answers, saver = [], [], InMemorySaver()

    def graph():
        tools = desk(log, lambda: answers.append(interrupt("May I?")))
        return host(JevSpawn(following("lookup A12", "refund P7", "refund B34"), tools), saver)

    assert "__interrupt__" in call(graph(), REFUND, THREAD)
    assert log == ["lookup A12"]
    assert "__interrupt__" in call(graph(), Command(resume="first"), THREAD)
    state = call(graph(), Command(resume="second"), THREAD)
    assert (log, answers) == (["lookup A12", "refund P7", "refund B34"], ["first", "second"])
    assert len(results(state)) == 3


@pytest.mark.parametrize("updates", [1, 2])
def test_an_update_during_a_pause_repeats_no_side_effect(call, updates):
    class State(MessagesState):
        note: str

    log = []
    tools = desk(log, lambda: log and interrupt("A second refund?"))
    graph = StateGraph(State).add_node("greet", lambda state: {})
    graph.add_node("search", JevSpawn(following("refund A12", "refund B34"), tools))
    graph = graph.add_edge(START, "greet").add_edge("greet", "search").compile(InMemorySaver())
    call(graph, REFUND, THREAD)
    for _ in range(updates):
        graph.update_state(THREAD, {"note": "checked"}, as_node="greet")
    state = call(graph, Command(resume=True), THREAD)
    assert (log, results(state)) == (["refund A12", "refund B34"], ["refunded"] * 2)


@pytest.mark.parametrize("part", ["weigh", "replies"])
def test_a_retry_repeats_no_side_effect(call, part):
    log, failures = [], [ConnectionError()]
    model = following("refund A12")
    working = getattr(model, part)

    def once_broken(*args):
        if log and failures:
            raise failures.pop()
        return working(*args)

    setattr(model, part, once_broken)
    policy = RetryPolicy(initial_interval=0, jitter=False)
    graph = StateGraph(MessagesState).add_node("search", JevSpawn(model, desk(log)), retry_policy=policy)
    state = call(graph.add_edge(START, "search").compile(InMemorySaver()), REFUND, THREAD)
    assert (log, failures, state["messages"][-1].content) == (["refund A12"], [], "All done.")


def test_a_fork_that_asks_for_a_human_asks_only_on_the_chosen_path(host, call):
    class Guarded(Lock):
        def step(self, action):
            interrupt(action.args["key"])
            return super().step(action)

    lock = Guarded("b")
    graph = host(JevSpawn(liking({"press b": 2}), lock), InMemorySaver())
    assert [pause.value for pause in call(graph, {"messages": []}, THREAD)["__interrupt__"]] == ["b"]
    assert results(call(graph, Command(resume=True), THREAD)) == ["typed b"]
    assert lock.log == ["b"]


def test_handoff_leaves_the_side_effect_to_the_host(host):
    log = []
    state = host(JevSpawn(following("lookup A12", "refund P7"), desk(log), handoff=True)).invoke(REFUND)
    assert log == ["lookup A12"]
    assert state["messages"][-1].tool_calls[0]["args"] == {"payment_id": "P7"}


def flaky(asked, dies_at):
    def weigh(messages, candidate):
        asked.append(len(messages))
        if len(asked) == dies_at:
            raise ConnectionError("the server went away")
        return 1.0

    return ScriptedModel(weigh=weigh)


def test_a_search_resumes_after_its_model_fails(host, call):
    asked, whole, saver = [], [], InMemorySaver()
    expected = host(JevSpawn(flaky(whole, None), Lock("aba"), retain=64)).invoke({"messages": []})
    with pytest.raises(AgentmwError, match=r"server went away.*invoke it with None"):
        call(host(JevSpawn(flaky(asked, 13), Lock("aba"), retain=64), saver), {"messages": []}, THREAD)
    lock = Lock("aba")
    state = call(host(JevSpawn(flaky(asked, None), lock, retain=64), saver), None, THREAD)
    assert (results(state), summary(state), lock.typed) == (results(expected), summary(expected), "aba")
    assert len(asked) == len(whole) + 1


def test_a_resumed_search_is_recorded_as_one_tree(host, tmp_path):
    model = flaky([], 6)
    with SqliteSaver.from_conn_string(str(tmp_path / "saver.db")) as saver:
        graph = host(JevSpawn(model, Lock()), saver)
        with Recorder(tmp_path / "runs.db") as recorder:
            with pytest.raises(AgentmwError):
                graph.invoke({"messages": []}, THREAD | {"callbacks": [recorder]})
            state = graph.invoke(None, THREAD | {"callbacks": [recorder]})
    with Store(tmp_path / "runs.db") as store:
        (run,) = store.runs()
    assert sum(step.kind == "tool" for step in run.steps) == summary(state)["steps"] == 12
    first, b, second, a = [step for step in run.steps if step.committed]
    assert [step.parent for step in (first, b, second, a)] == [None, first.id, b.id, second.id]
    assert first.output["tool_calls"][0]["id"] == b.call_id
    assert [c["probability"] for c in first.meta["candidates"]] == pytest.approx([0.25] * 4)
    assert {step.origin for step in run.steps} == {"scored"}
    assert second.input["messages"][-1]["content"] == "typed b"


def test_a_checkpoint_of_other_settings_is_refused(host):
    saver = InMemorySaver()
    with pytest.raises(AgentmwError, match="went away"):
        host(JevSpawn(flaky([], 6), Lock()), saver).invoke({"messages": []}, THREAD)
    with pytest.raises(AgentmwError, match="went another way"):
        host(JevSpawn(ScriptedModel(), Lock(), width=2), saver).invoke(None, THREAD)


def test_streams_show_the_branches_and_hide_the_questions(host):
    def note(text: str) -> str:
        """Write a note."""
        return "noted"

    graph = host(JevSpawn(following("note ", replies=says("secret", "All done.")), [note]), InMemorySaver())
    streamed = list(graph.stream(REFUND, THREAD, stream_mode=["custom", "messages", "updates"]))
    events = [item["type"].removeprefix("jevspawn.") for mode, item in streamed if mode == "custom"]
    assert events == ["select", "branch", "commit", "select", "end"]
    assert sorted(item[0].text for mode, item in streamed if mode == "messages") == ["", "All done.", "noted"]
    assert [list(item) for mode, item in streamed if mode == "updates"] == [["search"]]


def test_a_call_in_the_closing_reply_is_dropped(host):
    stray = AIMessage("Bye.", tool_calls=[{"name": "refund", "args": {}, "id": "x"}])
    last = host(JevSpawn(following(replies=[stray]), desk([]))).invoke(REFUND)["messages"][-1]
    assert (last.content, last.tool_calls) == ("Bye.", [])


@pytest.mark.parametrize("control", ["evidence", "model"])
def test_a_real_model_plays_a_real_game(host, smol, control):
    game = make_env("textarena:LightsOut-v0?size=2", seed=0)
    state = host(JevSpawn(smol, game, max_rounds=1, control=control)).invoke({"messages": []})
    assert summary(state)["stop"] == "won"
    assert game.legal_actions() == []


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (object(), {}, "score"),
        (ScriptedModel(), {"width": 0}, "width must be greater"),
        (ScriptedModel(), {"retain": 1.5}, "retain must be a whole"),
        (ScriptedModel(), {"max_seconds": "3"}, "max_seconds must be a number"),
        (ScriptedModel(), {"writer": "gpt"}, "must be a LangChain chat model"),
        (ScriptedModel(), {"control": "luck"}, "control must be"),
        (ScriptedModel(), {"answer": {"type": 3}}, "JSON Schema"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(AgentmwError, match=message):
        JevSpawn(model, Lock(), **options)


def test_a_state_without_messages_is_refused():
    class State(TypedDict):
        question: str

    graph = StateGraph(State).add_node("search", JevSpawn(ScriptedModel(), Lock())).add_edge(START, "search")
    with pytest.raises(AgentmwError, match="'messages'"):
        graph.compile().invoke({"question": "?"})


def test_one_worker_is_enough(host, call):
    graph = host(JevSpawn(ScriptedModel(), Lock()), InMemorySaver())
    assert summary(call(graph, {"messages": []}, THREAD | {"max_concurrency": 1}))["stop"] == "won"


def test_artifacts_commands_and_a_tools_own_events_reach_the_host():
    class State(MessagesState):
        closed: bool

    @tool(response_format="content_and_artifact")
    def find(runtime: ToolRuntime) -> tuple[str, dict]:
        """Find the ticket."""
        runtime.stream_writer("searching")
        return "found", {"rows": 1}

    def close(runtime: ToolRuntime) -> Command:
        """Close the ticket."""
        result = ToolMessage("closed", tool_call_id=runtime.tool_call_id)
        return Command(update={"closed": True, "messages": [result]})

    node = JevSpawn(following("find", "close"), [read_only(find), close])
    graph = StateGraph(State).add_node("search", node).add_edge(START, "search").compile(InMemorySaver())
    assert "searching" in graph.stream(REFUND, THREAD, stream_mode="custom")
    state = graph.get_state(THREAD).values
    assert [message.content for message in state["messages"][1:]] == ["", "found", "", "closed", "All done."]
    assert (state["closed"], state["messages"][2].artifact) == (True, {"rows": 1})


def test_a_model_that_only_scores_needs_a_writer_for_free_text(host):
    def note(text: str) -> str:
        """Write a note."""
        return text

    scorer = as_decision_model(ScriptedModel())
    assert summary(host(JevSpawn(scorer, Lock())).invoke({"messages": []}))["stop"] == "won"
    with pytest.raises(AgentmwError, match="Pass a chat model as `writer`"):
        host(JevSpawn(scorer, [note], answer=False)).invoke(REFUND)
    node = JevSpawn(scorer, [note], answer=False, max_rounds=1, writer=ScriptedModel(replies=says("hello")))
    assert results(host(node).invoke(REFUND)) == ["hello"]
