"""A graph's tasks as dicts, and its rewards by name."""

import datetime
from functools import partial

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

from agentmw import AgentmwError
from agentmw.chunks.skills import Library
from agentmw.train.rollouts import GraphRollouts
from agentmw.train.rollouts.recording import as_run
from agentmw.train.rollouts.report import Report, summarize
from agentmw.train.rollouts.rewards import read_reward
from agentmw.train.rollouts.tasks import Tasks, choose_tasks
from tests.train.rollouts.graphs import QUESTION, scripted

ROWS = [{"question": f"Order {n}?", "order": n} for n in range(40)]


def build(model, task):
    return create_agent(model), {"messages": [task.pop("question")]}, lambda state: task["order"]


def split(tasks, eval_tasks=None, seeds=None):
    graphs = GraphRollouts(build, tasks=tasks, eval_tasks=eval_tasks)
    chosen = choose_tasks(None, seeds, 0.25, graphs)
    return [sorted(graphs.row(seed)["order"] for seed in part) for part in (chosen.train, chosen.held_out)]


def test_each_rollout_gets_its_own_copy_of_a_row(listed):
    graphs = GraphRollouts(build, tasks=ROWS[:1], eval_tasks=ROWS[1:2])
    rollouts = scripted(listed, graphs, *"abc")[0].sample(
        [*graphs.tasks, *graphs.tasks, *graphs.eval_tasks], key=0
    )
    assert [(r.turns[0].messages[0]["content"], r.reward, r.task) for r in rollouts] == [
        (row["question"], row["order"], row) for row in (ROWS[0], ROWS[0], ROWS[1])
    ]


def test_the_split_depends_on_neither_order_nor_repeats():
    train, held_out = split(ROWS)
    assert len(held_out) == 10 and sorted(train + held_out) == list(range(40))
    assert split(dict(reversed(row.items())) for row in ROWS[::-1] * 2) == [train, held_out]


def test_tasks_for_evaluation_are_never_trained_on(caplog):
    assert split(ROWS[:5], ROWS[3:7]) == [[0, 1, 2], [3, 4, 5, 6]]
    assert "2 of the `tasks` are also in `eval_tasks`" in caplog.text


def test_rows_may_hold_what_data_sets_usually_do():
    row = {
        "day": datetime.date(2026, 1, 1),
        "ids": np.arange(2),
        "said": [HumanMessage("Hi")],
        "file": b"\xff",
    }
    assert len(GraphRollouts(build, tasks=[row, {**row}, {**row, "file": b""}]).tasks) == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (({"train": ROWS},), "one split of a Hugging Face"),
        (("tasks.jsonl",), "list of dicts"),
        (([],), "`tasks` has no rows"),
        ((ROWS, ["Hi"]), "Row 0 of `eval_tasks` must be a dict"),
        (([{}, {"tool": print}],), "Row 1 of `tasks` is not plain data"),
        ((None, ROWS), "Add `tasks`"),
        ((ROWS, ROWS), "none is left"),
        ((ROWS, None, range(3)), "Leave out `seeds`"),
    ],
)
def test_bad_tasks_are_refused(arguments, words):
    with pytest.raises(AgentmwError, match=words):
        split(*arguments)


@pytest.mark.parametrize(
    ("value", "name", "reward", "won"),
    [
        (3, None, 3, True),
        ({"stars": 3, "success": False}, None, 3, False),
        ({"stars": 3, "success": None}, None, 3, False),
        ({"reward": 0.5, "tone": 2, "success": np.True_}, None, 0.5, True),
        ({"reward": 0.5, "tone": 2, "speed": None}, "tone", 2, True),
        ({"success": True}, None, 1, True),
    ],
)
def test_a_reward_is_chosen_by_name(value, name, reward, won):
    assert read_reward(value, name)[:2] == (reward, won)
    assert read_reward(value, name).named.get("reward", reward) == reward


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"tone": 1, "speed": None}, r"no reward 'reward' among \['tone'\]"),
        ({"reward": 1, "why": "Good."}, "'why' must be a finite number"),
    ],
)
def test_an_unclear_reward_is_refused(value, words):
    with pytest.raises(AgentmwError, match=words):
        read_reward(value, None)


@pytest.mark.parametrize(
    ("value", "is_known"),
    [(3, False), ({"stars": 3}, False), (0.5, True), ({"stars": 3, "success": None}, True)],
)
def test_a_scale_that_would_always_succeed_has_no_success(listed, caplog, value, is_known):
    values = [1, value, 1, value]
    source, _ = scripted(
        listed, lambda model, n: (create_agent(model), QUESTION, lambda _: values[n]), *"abcd"
    )
    rollouts, rows = [source.sample([n], key=0)[0] for n in range(4)], []
    for rollout in rollouts:
        (report := Report()).judge([rollout], "held_out_")
        rows.append(report.metrics())
    assert ["held_out_success" in row for row in rows] == [True, *[is_known] * 3]
    assert ["success" in as_run(rollout).rewards for rollout in rollouts] == [True, *[is_known] * 3]
    assert summarize(rows, Tasks([], [0]), ())["held_out_success"] == (0 if is_known else None)
    assert caplog.text.count("counts as success") == (not is_known)


def test_a_misspelt_reward_is_not_hidden_by_the_failure_reward(listed):
    def build(model, stars):
        return create_agent(model), QUESTION, lambda _: {"stars": None} if stars else {"star": 3}

    source, _ = scripted(listed, GraphRollouts(build, failure_reward=0, retries=0), *"ab", reward="stars")
    assert [rollout.dropped for rollout in source.sample([0, 1], key=0)] == [True, False]


def test_a_build_that_takes_skills_gets_its_entrys_library(listed):
    def build(model, seed, skills):
        return create_agent(model), QUESTION, lambda _: skills is library

    library, (source, _) = Library(), scripted(listed, build, *"abc")
    given = source.sample([0, 0], key=0, skills=lambda i: library if i else Library(), note=id)
    assert [(r.won, r.note == id(library)) for r in given] == [(False, False), (True, True)]
    assert not source.sample([0], key=1)[0].won
    assert scripted(listed, partial(build, skills=library), "a")[0].sample([0], key=0)[0].won
