import itertools
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, TodoListMiddleware
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from agentmw import AgentmwError, ChunkExecutor
from agentmw.envs import read_only
from agentmw.middleware import ChunkMiddleware
from agentmw.train.appo.influence import action_start
from agentmw.train.rollouts import GraphRollouts
from agentmw.train.rollouts.local import LocalSampler
from agentmw.train.rollouts.record import Cut, Swap
from agentmw.train.rollouts.report import Report
from agentmw.train.rollouts.sources import open_rollouts
from tests.train.rollouts.graphs import QUESTION, agent, chain, scripted
from tests.train.rollouts.parts import Counter, calls, gap, learner_for, replies

pytestmark = pytest.mark.usefixtures("no_thread_is_left")


def test_agents_share_batches_and_branch_by_replay(listed):
    a, b = calls(listed, "a"), calls(listed, "b", "c", "d")
    source, sampler = scripted(listed, agent(ChunkMiddleware(max_actions=2)), a, "No", "Done", b, "Done")
    parent, other = source.sample([0, 1], key=0)
    (branch,) = source.branch([Cut(parent, 1, 0)], key=1)

    assert [len(batch) for batch in sampler.batches] == [2, 1, 1, 1]
    assert [(r.reward, r.won, r.ending) for r in (parent, other, branch)] == [
        (0.5, False, "answer"),
        (0, False, "answer"),
        (1.5, True, "answer"),
    ]
    assert branch.turns[0] is parent.turns[0] and branch.turns[1].prompt == parent.turns[1].prompt
    assert [(one.anchor, one.outcome.observation) for one in branch.turns[1].acted] == [
        ("1", "2"),
        ("2", "3"),
    ]


def test_a_replay_that_differs_is_dropped(listed):
    clock = itertools.count()
    source, _ = scripted(listed, agent(say=lambda _: str(next(clock))), calls(listed, "a"), "Done")
    assert source.branch([Cut(source.sample([0], key=0)[0], 1, 0)], key=1) == [None]


def test_limits_stop_an_agent_that_retries_and_it_is_still_judged(listed):
    source, sampler = scripted(listed, agent(ModelRetryMiddleware()), *[calls(listed, "a")] * 3, max_rounds=2)
    (rollout,) = source.sample([0], key=0)
    (branch,) = source.branch([Cut(rollout, 1, 0)], key=1)
    assert [(r.ending, len(r.turns), r.reward) for r in (rollout, branch)] == [("rounds", 2, 1)] * 2
    sampler.context = 5
    (rollout,) = open_rollouts(GraphRollouts(agent()), sampler, listed).sample([0], key=0)
    assert (rollout.ending, rollout.turns) == ("context", [])


def test_parallel_and_async_nodes_with_a_real_model(tagged):
    async def build(model, seed):
        def asking(question):
            async def node(state):
                return {"messages": [await model.ainvoke(question), await model.ainvoke(question)]}

            return node

        return chain(asking("One"), asking(f"Two {seed}"), parallel=True)

    learner = learner_for(tagged)
    source = open_rollouts(GraphRollouts(build), LocalSampler(learner), tagged, max_tokens=3)
    rollouts = source.sample([0, 1], key=0)
    branches = source.branch([Cut(rollouts[0], turn, 1) for turn in range(4)], key=1)
    assert [(len(r.turns), r.reward) for r in rollouts + branches] == [(4, 5)] * 6
    assert gap(learner, rollouts + branches) < 1e-4
    assert len(set(map(tuple, replies(rollouts)[0]))) == 4
    assert sorted(replies(source.sample([0], key=0))[0]) == sorted(replies(rollouts)[0])


def test_stop_words_and_tool_choice(listed):
    def build(model, seed):
        forced = model.bind_tools(Counter.tools, tool_choice="act")
        return chain(
            lambda state: {"messages": [model.invoke("Count", stop=[" three"])]},
            lambda state: {"messages": [forced.invoke(state["messages"])]},
            ChunkExecutor(Counter(seed)),
        )

    first, second = (
        scripted(listed, build, "one two three four", '(command="a")]')[0].sample([0], key=0)[0].turns
    )
    assert (first.message["content"], listed.decode(first.reply)) == ("one two", "one two three")
    assert second.forced and second.acted[0].outcome.observation == "Now 1."


def test_a_stop_word_is_not_the_line_by_which_a_reply_acts(listed):
    def build(model, seed):
        return chain(lambda _: {"messages": [model.invoke("Go", stop=["\nObservation:"])]})

    (turn,) = scripted(listed, build, "Hm.\nAction: look\nObservation: x")[0].sample([0], key=0)[0].turns
    assert listed.decode(turn.reply[action_start(listed, turn) :]) == "Action: look\nObservation:"


def test_a_swap_may_end_a_graphs_reply(listed):
    source, sampler = scripted(listed, agent(), calls(listed, "a"), "one two three")
    (parent,) = source.sample([0], key=0)
    (branch,) = source.branch([Cut(parent, 1, 1, Swap(listed.end, -9.0))], key=1)
    assert (branch.turns[1].message["content"], branch.ending, len(sampler.batches)) == ("one", "answer", 2)


FIRED = []


def act(command: str) -> str:
    """Act."""
    FIRED.append(command)
    return "ok"


class Bank:
    def act(self, command: str) -> str:
        """Act."""
        return act(command)


BANK, GAME = Bank(), Counter(0)


def swallowing(state):
    try:
        tool(act).invoke({"command": "a"})
    except Exception:
        return {}


def binding_late(model, seed):
    return chain(
        lambda state: {"messages": [model.bind_tools([BANK.act]).invoke("Go")]}, lambda _: BANK.act("a")
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda model, seed: (create_agent(model, [act]), QUESTION, len),
        lambda model, seed: (create_agent(model, [BANK.act]), QUESTION, len),
        lambda model, seed: chain(create_agent(model, [BANK.act])),
        lambda model, seed: chain(lambda _: {"messages": [model.invoke("Go")]}, ChunkExecutor([BANK.act])),
        lambda model, seed: chain(lambda _: {"messages": [model.invoke("Go")]}, ChunkExecutor(GAME)),
        lambda model, seed: chain(create_agent(model), ChunkExecutor(lambda state: GAME)),
        lambda model, seed: chain(create_agent(model) | ChunkExecutor(GAME) | dict),
        lambda model, seed: chain(swallowing),
        binding_late,
    ],
)
def test_live_tools_are_refused_before_they_run(listed, build):
    FIRED.clear()
    with pytest.raises(AgentmwError, match="read_only"):
        scripted(listed, build, calls(listed, "a"), "Done")[0].sample([0], key=0)
    assert not FIRED and not GAME.log


def test_an_environment_that_comes_from_a_function_must_be_in_sight(listed):
    def build(model, seed):
        game = Counter(seed)
        bound = model.bind_tools(game.tools)
        source = (lambda state: game) if seed else (lambda state: state["game"])
        return chain(lambda _: {"messages": [bound.invoke("Go")]}, ChunkExecutor(source))

    source, _ = scripted(listed, build, calls(listed, "a"))
    assert source.sample([1], key=0)[0].turns[0].acted[0].outcome.observation == "Now 1."
    with pytest.raises(AgentmwError, match="cannot tell"):
        source.sample([0], key=0)


def test_read_only_tools_may_be_shared(listed):
    look = read_only(act)
    source, _ = scripted(
        listed, lambda model, seed: (create_agent(model, [look]), QUESTION, len), calls(listed, "a"), "Done"
    )
    assert source.sample([0], key=0)[0].turns[0].acted[0].outcome.observation == "ok"


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda model, seed: create_agent(model), "must return"),
        (lambda model, seed: (*chain(create_agent(model)), "Ann"), "must return"),
        (lambda model, seed: chain(lambda state: interrupt("Sure?")), "paused"),
    ],
)
def test_a_graph_that_cannot_be_played_is_refused(listed, build, words):
    with pytest.raises(AgentmwError, match=words):
        scripted(listed, build, *"abc")[0].sample([1, 0, 2], key=0)


@pytest.mark.parametrize("place", ["interrupt_before", "interrupt_after"])
def test_a_breakpoint_is_refused_and_not_taken_for_the_end(listed, place):
    plain = agent(**{place: ["tools"]})

    async def nested(model, seed):
        return chain(plain(model, seed)[0])

    for build in (plain, nested):
        with pytest.raises(AgentmwError, match="paused"):
            scripted(listed, build, calls(listed, "a"))[0].sample([0], key=0)


def test_the_todo_list_is_no_side_effect(listed):
    def build(model, seed):
        return create_agent(model, middleware=[TodoListMiddleware()]), QUESTION, lambda s: len(s["todos"])

    writing = '[write_todos(todos=[{"content": "a", "status": "pending"}])]'
    rollouts = scripted(listed, build, writing, writing, "Done", "Done")[0].sample([0, 1], key=0)
    assert [rollout.reward for rollout in rollouts] == [1, 1]


def test_any_state_may_be_judged_by_an_async_reward(listed):
    class Tally(TypedDict):
        messages: int

    async def reward(state):
        return state["messages"]

    def build(model, seed):
        graph = StateGraph(Tally).add_node("ask", lambda _: {"messages": len(model.invoke("Go").text)})
        return graph.add_edge(START, "ask").compile(), {"messages": 0}, reward

    assert scripted(listed, build, "Done")[0].sample([0], key=0)[0].reward == 4


def test_replies_that_reach_the_limit_are_counted_once(listed):
    def build(model, seed):
        def asking(question, **options):
            return lambda _: {"messages": [model.invoke(question, **options)]}

        return chain(asking("Long"), asking("Stopped", stop=[" two"]), asking("Short"))

    long = "one two three four"
    source, _ = scripted(listed, build, long, long, "one", long, max_tokens=3)
    (root,) = source.sample([0], key=0)
    assert [turn.cut_short for turn in root.turns] == [True, False, False]
    (report := Report(())).count([root, *source.branch([Cut(root, 2, 0)], key=1)])
    assert report.totals["replies_cut_short"] == 2
