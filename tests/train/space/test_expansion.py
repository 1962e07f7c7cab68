"""Scripted replies in real environments and agents, rewritten into the chunks that are imitated."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph

from agentmw.chunks.skills import Library, Skill, WithSkills
from agentmw.chunks.skills.loan import Loan
from agentmw.messages import tool_call
from agentmw.middleware import ChunkMiddleware, SkillsMiddleware
from agentmw.models.text.template import Template
from agentmw.train.rollouts import GraphRollouts
from agentmw.train.rollouts.sources import open_rollouts
from agentmw.train.space.expansion import Expansion, Played, regrouped
from agentmw.train.space.logged import Chunking
from agentmw.train.space.objective import to_imitate
from benchmarks.scratch import make_tokenizer
from tests.chunks.skills.runs import Room, commands, induced, room_trace
from tests.train.rollouts.parts import Script, calls

TEMPLATE, CHUNKING = Template(make_tokenizer(["unlock open safe take put"])), Chunking(6, [])
SOLUTION = [["unlock safe", "open safe"], ["take pen", "put pen in chest of drawers"]]
PUT = SOLUTION[1][1]


@pytest.fixture(scope="module")
def skills():
    return induced([room_trace(seed) for seed in range(4)]).retrieve("room")


def agent(order=1):
    def build(model, seed, skills):
        room = Room(seed)

        @tool
        def act(command: str) -> str:
            """Send one command to the game."""
            if (outcome := room._play(command)).failed:
                raise ToolException(outcome.observation)
            return outcome.observation

        act.handle_tool_error = True
        middleware = [ChunkMiddleware(), SkillsMiddleware(skills)][::order]
        graph = create_agent(model, [act], middleware=middleware)
        return graph, {"messages": [("user", room.task)]}, lambda _: room.sent[-1:] == [PUT]

    return GraphRollouts(build)


def play(source, *replies, **options):
    texts = [reply if isinstance(reply, str) else calls(TEMPLATE, *reply) for reply in replies]
    script = Script(TEMPLATE, *texts)
    (rollout,) = open_rollouts(source, script, TEMPLATE).sample([1], key=0, note=Played.of, **options)
    assert not script.replies and not rollout.failure
    return rollout


def as_played(rollout, chunking=CHUNKING):
    expansion = Expansion(rollout)
    return expansion.replies(expansion.as_played(chunking), TEMPLATE)


def in_hindsight(rollout, chunking=CHUNKING):
    expansion, chunks = regrouped([rollout], chunking)[rollout]
    return expansion.replies(chunks, TEMPLATE)


def tokens(turns):
    return [(turn.prompt, turn.reply) for turn in turns]


def one_by_one():
    return [[text] for chunk in SOLUTION for text in chunk]


@pytest.mark.parametrize(("source", "answer"), [(Room, []), (agent(), ["Done."])])
def test_single_actions_regroup_into_the_very_tokens_of_a_policy_that_chunks(source, answer):
    single, chunked = play(source, *one_by_one(), *answer), play(source, *SOLUTION, *answer)
    assert tokens(in_hindsight(single)) == tokens(chunked.turns)
    assert tokens(as_played(single)) == tokens(single.turns)


def test_a_chunk_is_split_where_it_is_too_long_or_irreversible():
    rollout = play(Room, ["wait", "wait", "unlock safe", "open safe"], SOLUTION[1])
    turns = as_played(rollout, Chunking(3, ["act:put *"]))
    assert [len(turn.acted) for turn in turns] == [3, 1, 1, 1]


def test_a_failed_action_stays_in_the_history_and_is_not_imitated():
    turns = in_hindsight(play(Room, ["unlock safe"], ["fly", "wait"], ["open safe"], SOLUTION[1]))
    assert commands(turn.acted for turn in turns) == [["unlock safe", "fly"], ["open safe"], SOLUTION[1]]
    (example, weights), (_, later), _ = to_imitate(turns, TEMPLATE)
    imitated = TEMPLATE.decode([token for token, w in zip(example.reply, weights, strict=True) if w])
    assert imitated == calls(TEMPLATE, "unlock safe") + "\n"
    assert set(later) == {1}


def test_in_an_environment_a_skill_carries_on(skills):
    rollout = play(Room, ["unlock safe"], [PUT], wrap=lambda _, env: WithSkills(env, skills))
    assert commands(turn.acted for turn in as_played(rollout)) == [SOLUTION[0], ["take pen"], [PUT]]
    assert tokens(in_hindsight(rollout)) == tokens(play(Room, *SOLUTION).turns)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("first", [["unlock safe"], ["unlock safe", "open safe"]])
def test_in_a_graph_a_skill_carries_on(skills, order, first):
    rollout = play(agent(order), first, [PUT], "Done.", skills=lambda _: Loan(skills, as_tools=False))
    assert rollout.won and "take_put" in rollout.note.usage.used
    assert [tool["function"]["name"] for tool in rollout.turns[0].tools] == ["act"]
    assert "stopped" not in str(rollout.turns[-1].messages)
    assert commands(turn.acted for turn in as_played(rollout)) == [SOLUTION[0], ["take pen"], [PUT], []]
    assert tokens(in_hindsight(rollout)) == tokens(play(agent(), *SOLUTION, "Done.").turns)


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_call_of_a_skill_leaves_only_its_chunks(skills, in_graph):
    call = tool_call("skill_unlock_open_to_take_put", {"put_in": "chest of drawers"})
    reply = TEMPLATE.syntax.write({"content": "", "tool_calls": [call]})
    if in_graph:
        rollout = play(agent(), reply, "Done.", skills=lambda _: Loan(skills, as_tools=True))
        plain = play(agent(), *SOLUTION, "Done.")
    else:
        rollout = play(Room, reply, wrap=lambda _, env: WithSkills(env, skills, as_tools=True))
        plain = play(Room, *SOLUTION)
    assert rollout.won and tokens(as_played(rollout)) == tokens(plain.turns)


def test_in_a_graph_a_skill_follows_no_failure_and_faulty_code_is_stopped_once():
    bad = Skill("def bad():\n act('wait')\n act(1 / 0)")
    good = Skill("def good():\n act('unlock safe')\n act('open safe')")
    replies = [["wait"], ["wait"], ["unlock safe", "fly"], "Done."]
    usage = play(agent(), *replies, skills=lambda _: Loan([bad, good], as_tools=False)).note.usage
    assert ([fault.skill for fault in usage.faults], usage.used, usage.steps) == (["bad"], [], {})


def test_a_graph_without_skills_is_not_warned(caplog):
    assert play(agent(), "Done.", skills=lambda _: Library()).note.usage is None
    assert not caplog.text


def test_no_chunk_spans_a_users_message_or_joins_another_conversation():
    def build(model, seed):
        def act(command: str) -> str:
            """Send one command."""
            return "ok"

        graph = StateGraph(MessagesState).add_node("first", create_agent(model, [act]))
        graph.add_node("aside", lambda _: model.invoke("Is all well?") and {"messages": [("user", "Go on.")]})
        graph.add_node("second", create_agent(model, [act]))
        graph.add_edge(START, "first").add_edge("first", "aside").add_edge("aside", "second")
        return graph.compile(), {"messages": [("user", "Start.")]}, lambda _: 1

    single = play(GraphRollouts(build), ["x"], ["y"], "More?", "Yes.", ["x"], ["y"], "Done.")
    chunked = play(GraphRollouts(build), ["x", "y"], "More?", "Yes.", ["x", "y"], "Done.")
    assert tokens(in_hindsight(single)) == tokens(chunked.turns)
