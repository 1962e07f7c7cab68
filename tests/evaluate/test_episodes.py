import shutil
from functools import partial

import pytest
from langchain_core.messages import AIMessage

from agentmw import AgentmwError, Recorder
from agentmw.envs import ToolEnvironment, make_env
from agentmw.evaluate import play, summarize
from agentmw.messages import plain_messages
from agentmw.models import ScriptedModel
from agentmw.runs import Store
from tests.chunks.desk import Desk, reply

pytest.importorskip("textarena", reason="needs the 'games' extra")

POND = "textarena:FrozenLake-v0?size=2&num_holes=0"


def script(*replies):
    return ScriptedModel(replies=[AIMessage(r) if isinstance(r, str) else r for r in replies])


def act(*commands):
    return AIMessage("", tool_calls=[{"name": "act", "args": {"command": c}, "id": c} for c in commands])


def play_one(model, method, name=POND, **options):
    (episode,) = play(partial(make_env, name), model, method=method, seeds=[0], name=name, **options)
    return episode


@pytest.mark.parametrize("write", [act, lambda *moves: "\n".join(moves)], ids=["calls", "text"])
def test_a_chunk_takes_one_round_where_react_takes_two(write):
    chunker, reactor = script(write("down", "right")), script(write("down", "right"), write("right"))
    chunk, react = play_one(chunker, "chunk"), play_one(reactor, "react")
    assert (chunk.won, chunk.rounds, chunk.actions) == (True, 1, 2)
    assert (react.won, react.rounds, react.actions) == (True, 2, 2)
    assert plain_messages(chunker.prompts[0]) == plain_messages(reactor.prompts[0])


def test_neither_silence_nor_nonsense_ends_a_game():
    episode = play_one(script("", "hm", "hm", "down", "right"), "react")
    assert (episode.won, episode.rounds, episode.actions) == (True, 5, 4)


@pytest.mark.parametrize("text", ["", "hm"])
def test_the_round_limit_holds(text):
    episode = play_one(script(*[text] * 3), "chunk", max_rounds=3)
    assert (episode.won, episode.rounds) == (False, 3)


def test_a_tool_call_is_forced_only_after_plain_text_fails():
    choices = []

    class Watched(ScriptedModel):
        def bind_tools(self, tools, tool_choice=None):
            choices.append(tool_choice)
            return self

    play_one(
        Watched(replies=[act("fly"), AIMessage("down"), AIMessage("hm"), act("up"), act("up")]),
        "react",
        max_rounds=5,
    )
    assert choices == [None, None, None, "any", "any"]


def test_prose_that_failed_is_not_left_as_an_example():
    prose, half_right = script("Let me see.", "down", "right"), script("down\nfly", "right")
    assert play_one(prose, "chunk").won and play_one(half_right, "chunk").won
    assert [len(prompt) for prompt in prose.prompts] == [2, 2, 4]
    assert [len(prompt) for prompt in half_right.prompts] == [2, 5]


def test_the_menu_names_each_command_once():
    model = script("down", "up", "down")
    play_one(model, "react", max_rounds=3)
    _, task, _, first, _, second = model.prompts[-1]
    assert task.content.endswith("Commands: [down], [right]")
    assert first.content.endswith("New commands: [up]")
    assert "ommands" not in second.content


@pytest.mark.parametrize("method", ["react", "chunk", "spawn"])
def test_runs_are_recorded_with_task_seed_and_reward(method, tmp_path):
    model = script(*["down", "right"] * 2)
    with Recorder(tmp_path / "runs.db") as recorder:
        played = play(
            partial(make_env, POND), model, method=method, seeds=[4, 5], name="pond", recorder=recorder
        )
    with Store(tmp_path / "runs.db") as store:
        runs = list(store.runs())
    assert [(run.id, run.task, run.seed) for run in runs] == [
        (e.run_id, f"pond#{e.seed}", e.seed) for e in played
    ]
    for run in runs:
        assert run.rewards == {"reward": 1, "score": 1}
        assert sum(step.kind == "tool" and step.committed for step in run.steps) == 2
    summary = summarize(played)
    assert (summary["episodes"], summary["success"], summary["actions"]) == (2, 1, 2)
    assert summary["rounds"] >= 2  # a search may also try the other way round


def test_outside_a_game_a_plain_reply_is_the_answer_and_a_judge_scores_it():
    desk, model = Desk(), script(reply("do a", "do b"), "Both are done.")
    (episode,) = play(
        lambda seed: ToolEnvironment(desk.tools, task="Do a and b."),
        model,
        method="chunk",
        seeds=[0],
        name="desk",
        judge=lambda env, messages: desk.done == ["a", "b"] and "done" in messages[-1].content,
    )
    assert (episode.reward, episode.rounds, episode.actions, episode.score) == (1, 2, 2, None)
    assert [message.content for message in model.prompts[0]] == ["Do a and b."]


@pytest.mark.skipif(not shutil.which("java"), reason="TextWorldExpress needs Java")
def test_a_gold_path_wins_as_chunks():
    name = "twx:cookingworld?numLocations=1&numIngredients=2"
    path = [action.args["command"] for action in make_env(name).gold_path()]
    chunks = ["\n".join(path[at : at + 6]) for at in range(0, len(path), 6)]
    episode = play_one(script(*chunks), "chunk", name)
    assert (episode.won, episode.rounds, episode.actions) == (True, len(chunks), len(path))


@pytest.mark.parametrize("method", ["react", "chunk", "spawn"])
def test_the_real_model_plays(smol, method):
    episode = play_one(smol, method, "textarena:2048-v0?board_size=3", max_rounds=1)
    assert (episode.rounds, episode.won) == (1, False)
    assert episode.actions >= 1


def test_mistakes_are_named():
    with pytest.raises(AgentmwError, match="react, spawn, chunk"):
        play_one(script(), "guess")
    with pytest.raises(AgentmwError, match="max_rounds"):
        play_one(script(), "react", max_rounds=0)
    with pytest.raises(AgentmwError, match="at least one seed"):
        summarize([])


def test_a_factory_that_gives_no_environment_is_refused():
    with pytest.raises(AgentmwError, match="ToolEnvironment"):
        play(lambda seed: [], ScriptedModel(), method="react", seeds=[0], name="tools")
