"""Simulated users: other models in the graph, and a function that answers `interrupt`."""

import uuid
from itertools import count

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.globals import get_llm_cache, set_llm_cache
from langchain_core.language_models import FakeListLLM
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from agentmw.train.rollouts.record import Cut
from tests.train.rollouts.graphs import QUESTION, Fickle, agent, chain, scripted
from tests.train.rollouts.parts import calls

pytestmark = pytest.mark.usefixtures("no_thread_is_left")


def told(rollout):
    return [message["content"] for message in rollout.turns[-1].messages if message["role"] == "user"][1:]


def talking(say):
    """The user speaks before each of three replies."""

    def build(model, seed):
        def customer(state):
            return {"messages": [("user", say(state["messages"]))]}

        return chain(*[customer, lambda state: {"messages": [model.invoke(state["messages"])]}] * 3)

    return build


async def talking_async(model, seed):
    async def customer(state):
        return {"messages": [("user", (await Fickle().ainvoke("Say something")).text)]}

    return chain(*[customer, create_agent(model)] * 3)


def pausing(model, user):
    def listen(state):
        return {"messages": [("user", interrupt(state["messages"][-1].text))]}

    graph = StateGraph(MessagesState).add_node(listen).add_node("agent", create_agent(model))
    graph.add_edge(START, "listen").add_edge("listen", "agent").add_edge("agent", "listen")
    return graph.compile(), QUESTION, lambda state: len(state["messages"]), user


def interrupted(model, seed):
    left = iter(range(3))  # The user's own state must be right after a replay, too.
    return pausing(model, lambda question, state: None if next(left, None) is None else uuid.uuid4().hex)


async def interrupted_async(model, seed):
    async def user(question, state):
        assert question == state["messages"][-1].text
        return (await Fickle().ainvoke(state["messages"])).text if len(state["messages"]) < 7 else None

    return pausing(model, user)


def own_history(model, seed):
    history = ["Be a customer."]

    def say(messages):
        history.extend([messages[-1].text, Fickle().invoke(history)])
        return history[-1].text

    return talking(say)(model, seed)


@pytest.mark.parametrize(
    "build",
    [
        talking(lambda messages: Fickle().invoke(messages).text),
        talking(lambda messages: FakeListLLM(responses=[uuid.uuid4().hex]).invoke("Say something")),
        own_history,
        talking_async,
        interrupted,
        interrupted_async,
    ],
)
def test_a_branch_hears_the_same_user_up_to_its_cut_and_a_new_one_after(listed, build):
    source, _ = scripted(listed, build, *["Yes"] * 12)
    parent, sibling = source.sample([0, 0], key=0)
    branches = source.branch([Cut(parent, turn, 0) for turn in range(3)], key=1)
    assert not set(told(parent)) & set(told(sibling))
    same = [[a == b for a, b in zip(told(parent), told(branch), strict=True)] for branch in branches]
    assert same == [[True, False, False], [True, True, False], [True, True, True]]
    assert {(r.reward, r.ending) for r in [parent, *branches]} == {(7, "answer")}
    assert not source.faults.take() and get_llm_cache() is None


def test_a_user_who_cannot_be_replayed_is_named_as_the_cause(listed, caplog):
    source, _ = scripted(listed, talking(lambda messages: Fickle(cache=False).invoke(messages).text), *"abc")
    (parent,) = source.sample([0], key=0)
    assert source.branch([Cut(parent, 1, 0)] * 2, key=1) == [None, None]
    assert source.faults.take() == {"diverged": 2, "dropped_branches": 2}
    assert caplog.text.count(f"message 2, from the user: the record has {told(parent)[0]!r}") == 1


def test_the_applications_own_cache_still_serves_and_is_put_back(listed):
    set_llm_cache(cache := InMemoryCache())
    try:
        source, _ = scripted(listed, talking(lambda _: Fickle().invoke("Say something").text), *"abc")
        assert set(told(source.sample([0], key=0)[0])) == {Fickle().invoke("Say something").text}
        assert get_llm_cache() is cache
    finally:
        set_llm_cache(None)


def test_a_judge_is_never_replayed(listed):
    def build(model, seed):
        return create_agent(model), QUESTION, lambda _: -int(Fickle().invoke("Judge").text, 16)

    source, _ = scripted(listed, build, "Yes", "Yes")
    (parent,) = source.sample([0], key=0)
    assert source.branch([Cut(parent, 0, 0)], key=1)[0].reward != parent.reward


def test_a_retry_that_takes_another_course_hears_no_answer_to_the_old_one(listed):
    clock, heard = count(), []

    def build(model, seed):
        def judge(state):
            heard.append(state["messages"][3].text)
            return 1 if len(heard) > 1 else None

        graph, _, _, user = interrupted(model, seed)
        return graph, {"messages": [f"It is {next(clock)}."]}, judge, user

    (rollout,) = scripted(listed, build, *"abcdef")[0].sample([0], key=0)
    assert [turn.message["content"] for turn in rollout.turns] == [*"def"] and heard[0] != heard[1]


def test_a_user_approves_or_rejects_calls(listed):
    def build(model, seed):
        def user(request, state):
            wanted = request["action_requests"][0]["args"] == {"command": "a"}
            return {"decisions": [{"type": "approve" if wanted else "reject"}]}

        return *agent(HumanInTheLoopMiddleware({"act": True}))(model, seed), user

    source, _ = scripted(
        listed, build, calls(listed, "a"), calls(listed, "b"), "Done", calls(listed, "a"), "Ok"
    )
    (parent,) = source.sample([0], key=0)
    assert (parent.reward, source.branch([Cut(parent, 1, 0)], key=1)[0].reward) == (0.5, 1)


def test_parallel_pauses_are_each_answered(listed):
    def build(model, seed):
        nodes = [lambda _, word=word: {"messages": [interrupt(word)]} for word in "ab"]
        graph, input, _ = chain(*nodes, parallel=True)
        return (
            graph,
            input,
            lambda s: [m.text for m in s["messages"][1:]] == ["A", "B"],
            lambda q, _: q.upper(),
        )

    assert scripted(listed, build)[0].sample([0], key=0)[0].won


def test_an_endless_conversation_ends_at_a_limit(listed):
    def nag(state):
        while True:
            interrupt("Again?")

    for build in (
        lambda model, _: pausing(model, lambda *_: "More"),
        lambda *_: (*chain(nag), lambda *_: "No"),
    ):
        assert scripted(listed, build, *"ab", max_rounds=2)[0].sample([0], key=0)[0].ending == "rounds"
