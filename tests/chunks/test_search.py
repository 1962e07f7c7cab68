from functools import partial
from typing import ClassVar

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from agentmw import AgentmwError, ChunkExecutor, Recorder
from agentmw.chunks import ChunkSearch
from agentmw.envs import Action, Copyable, Outcome, Replayable, ToolEnvironment
from agentmw.envs.wrapper import Wrapper
from agentmw.evaluate import play
from agentmw.logs.turns import turns
from agentmw.models import ScriptedModel
from agentmw.runs import Store
from tests.chunks.desk import Desk, reply

GO = {"messages": [("user", "Go.")]}
IN_TURN = {"max_concurrency": 1}


class Ladder(Copyable):
    """`up N` climbs, and 9 wins. `leap N` climbs too, and loses."""

    task = "Climb."
    tools = ({"type": "function", "function": {"name": "up", "parameters": {"type": "object"}}},)
    height = 0
    open_forks: ClassVar[set] = set()

    def step(self, action):
        if action.tool == "ask":
            interrupt("May I?")
        if action.tool == "slip":
            return Outcome("Slipped.", failed=True)
        self.height += int(action.args["what"])
        won = self.height == 9
        return Outcome(str(self.height), done=won or action.tool == "leap", won=won, score=self.height)

    def fork(self):
        self.open_forks.add(fork := super().fork())
        return fork

    def close(self):
        self.open_forks.discard(self)


def searcher(*replies):
    env, model = Ladder(), ScriptedModel(replies=replies)
    graph = StateGraph(MessagesState).add_node(
        "model", ChunkSearch(model, env, best_of=len(replies), max_actions=3)
    )
    graph.add_node("tools", ChunkExecutor(env, max_actions=3))
    return env, graph.add_edge(START, "model").add_edge("model", "tools").compile()


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        (["up 1"], ["up 1", "up 2"]),
        (["up 20"], ["up 9", "up 1"]),
        (["leap 5"], ["up 1"]),
        (["up 2", "slip 0", "up 5"], ["up 2"]),
        (["up 1"], ["up 2", "slip 0"]),
        (["up 1", "up 1", "up 1", "up 5"], ["up 4"]),
        (["up 5", "ask 0"], ["slip 0"]),
        (["up 5", "up crash"], ["up 1"]),
    ],
)
def test_the_better_chunk_is_chosen_in_either_order(worse, better):
    for chunks in ([worse, better], [better, worse]):
        _, graph = searcher(*(reply(*chunk) for chunk in chunks))
        assert graph.invoke(GO, IN_TURN)["messages"][1].tool_calls == reply(*better).tool_calls
    assert not Ladder.open_forks


async def test_only_the_best_acts_and_the_others_are_recorded_as_tried(host, tmp_path):
    env, graph = searcher(reply("up 1"), reply("up 2", "up 3"), reply("up 1"), reply("up 8", broken=True))
    with Store(tmp_path / "runs.db") as store:
        with Recorder(store) as recorder:
            await host.call(graph, GO, {"callbacks": [recorder], **IN_TURN})
        (run,) = store.runs()
    (turn,) = turns(run)
    assert env.height == 5 and [call.result for call in turn.calls] == ["2", "5"]
    assert turn.prompt == [{"role": "user", "content": "Go."}] and turn.tools == list(env.tools)
    replies = [step for step in run.steps if step.kind == "model"]
    assert [(step.committed, step.parent) for step in replies] == [(False, None)] * 3 + [(True, None)]
    tried = [step for step in run.steps if step.kind == "tool" and not step.committed]
    assert [step.score for step in tried] == [1, 2, 5]
    assert [step.parent for step in tried] == [replies[0].id, turn.step.id, tried[1].id]


def test_a_first_reply_that_answers_ends_the_search_and_candidates_are_not_streamed():
    env, graph = searcher(AIMessage("Nothing to do."), reply("up 9"))
    assert graph.invoke(GO)["messages"][-1].content == "Nothing to do." and env.height == 0
    _, graph = searcher(reply("up 1", content="worse"), reply("up 2", content="better"))
    assert [message.content for message, _ in graph.stream(GO, stream_mode="messages")] == ["better", "2"]


def test_live_tools_are_never_tried():
    desk, model = Desk(), ScriptedModel(replies=[reply("do a")] * 2)
    with pytest.raises(AgentmwError, match="cannot fork"):
        ChunkSearch(model, desk.tools)
    with pytest.raises(AgentmwError, match="cannot fork"):
        ChunkSearch(model, lambda state: ToolEnvironment(desk.tools)).invoke(GO)
    with pytest.raises(AgentmwError, match="cannot fork"):
        play(lambda seed: ToolEnvironment(desk.tools), model, method="chunk", seeds=[0], name="x", best_of=2)
    assert desk.done == model.prompts == []


@pytest.mark.parametrize("wrap", [lambda env: env, Wrapper])
def test_a_factory_that_shares_its_tools_is_an_error(wrap):
    desk, model = Desk(), ScriptedModel(replies=[reply("do a")] * 2)
    with pytest.raises(AgentmwError, match="disposable"):
        ChunkSearch(model, Replayable(lambda: wrap(ToolEnvironment(desk.tools))), best_of=2).invoke(GO)
    assert desk.done == []


def test_the_replay_that_makes_a_fork_is_not_recorded(tmp_path):
    env = Replayable(lambda: ToolEnvironment(Desk().tools))
    env.step(Action("do", {"what": "earlier"}))
    search = ChunkSearch(ScriptedModel(replies=[reply("do a")]), env, best_of=1)
    graph = StateGraph(MessagesState).add_node("model", search).add_edge(START, "model").compile()
    with Store(tmp_path / "runs.db") as store:
        with Recorder(store) as recorder:
            graph.invoke(GO, {"callbacks": [recorder]})
        (run,) = store.runs()
    assert [(step.output, step.committed) for step in run.steps if step.kind == "tool"] == [("a", False)]


def test_play_searches_each_round():
    model = ScriptedModel(replies=[reply("up 1"), reply("up 4"), reply("leap 1"), reply("up 2", "up 3")])
    run = partial(play, lambda seed: Ladder(), model, seeds=[0], name="ladder", best_of=2)
    (episode,) = run(method="chunk")
    assert (episode.won, episode.rounds, episode.actions) == (True, 2, 3)
    with pytest.raises(AgentmwError, match="best_of"):
        run(method="spawn")
