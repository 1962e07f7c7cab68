"""Whole jobs on a graph whose judge fails and whose user varies."""

import random
from dataclasses import replace
from itertools import count
from statistics import fmean

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from agentmw import AgentmwError
from agentmw.runs import Store
from agentmw.train import AppoSettings, train_appo
from agentmw.train.rollouts import GraphRollouts
from tests.train.appo.parts import Low, metrics

ONLINE = AppoSettings(steps=2, tasks=4, updates=2, rollouts=6, branches=2, max_rounds=2, max_tokens=16)
ROWS = [{"note": Low(seed).task} for seed in range(12)]


def shop(fails, *, cache=None, **options):
    """The user's first line comes from a model in the graph, and each later one through `interrupt`."""
    judged, wording = count(1), random.Random(0)

    def say(note):
        line = f"box {wording.randrange(1000)} {note}"
        return FakeListChatModel(responses=[line], cache=cache).invoke(note).text

    def build(model, task):
        opened = []

        def read(box: int) -> str:
            """Read the note in a box."""
            opened.append(box)
            return "hop"

        def judge(state):
            if fails(next(judged)):
                raise TimeoutError("The judge did not answer.")
            stars = 5 - sum(opened) % 5
            return {"stars": stars, "calls": len(opened), "success": stars >= 4}

        graph = StateGraph(MessagesState).add_sequence(
            [
                ("open", lambda _: {"messages": [("user", say(task["note"]))]}),
                ("agent", create_agent(model, [read], middleware=[one_round])),
                ("listen", lambda _: {"messages": [("user", interrupt("Anything else?"))]}),
            ]
        )
        graph.add_edge(START, "open").add_edge("listen", "agent")
        return graph.compile(), {"messages": []}, judge, lambda question, state: say("skip")

    return GraphRollouts(build, tasks=ROWS[:8], eval_tasks=ROWS[8:], **options)


@before_model(can_jump_to=["end"])
def one_round(state, runtime):
    return {"jump_to": "end"} if state["messages"][-1].type == "tool" else None


@pytest.mark.parametrize("variant", ["appo", "forks"])
def test_a_judge_that_fails_once_in_ten_and_a_varying_user_cost_under_5_percent(novice, tmp_path, variant):
    graphs, online = shop(lambda call: call % 10 == 0), replace(ONLINE, variant=variant)
    summary = train_appo(
        None, novice, tmp_path / "out", env=graphs, online=online, reward="stars", record=tmp_path / "runs.db"
    )
    assert summary["dropped_branches"] < 0.05 * summary["branches"] and summary["retries"] >= 2
    assert (summary["method"], summary["tasks"], summary["held_out_tasks"]) == (variant, 8, 4)
    assert summary["held_out_rewards/stars"] == summary["held_out_reward"] >= 1
    rows = metrics(tmp_path / "out")
    assert sum(row["retries"] for row in rows) == summary["retries"]
    assert any(row["gradient_norm"] for row in rows)
    with Store(tmp_path / "runs.db") as store:
        runs = list(store.runs())
    prompts = [step.input["messages"] for run in runs for step in run.steps if step.offset is not None]
    assert any(message["role"] == "user" for prompt in prompts for message in prompt[1:])
    first = [run for run in runs if run.meta["metadata"]["step"] == 1]
    assert rows[0]["success"] == fmean(run.rewards["stars"] >= 4 for run in first)
    for run in runs:
        held_out = run.meta["metadata"]["split"] == "held out"
        assert run.meta["task"] in (ROWS[8:] if held_out else ROWS[:8])
        assert run.rewards["success"] == (run.rewards["stars"] >= 4)


def test_a_job_goes_on_without_the_rollouts_that_were_dropped(novice, tmp_path, caplog):
    graphs = shop(lambda call: call <= 14 or 15 < call <= 21, retries=0)
    summary = train_appo(
        None, novice, tmp_path / "out", env=graphs, online=replace(ONLINE, steps=1), reward="stars"
    )
    assert (summary["starting_dropped_rollouts"], summary["held_out_dropped_rollouts"]) == (4, 0)
    assert (summary["dropped_rollouts"], summary["dropped_branches"], summary["branches"]) == (15, 1, 2)
    assert "starting_success" not in summary and "same reward" not in caplog.text


def test_a_judge_that_is_down_stops_the_job_and_is_named(novice, tmp_path):
    with pytest.raises(AgentmwError, match=r"32 rollouts in a row failed.*The judge did not answer"):
        train_appo(None, novice, tmp_path / "out", env=shop(lambda _: True, retries=0), online=ONLINE)
