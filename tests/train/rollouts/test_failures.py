"""A graph or a reward that raises or hangs."""

import asyncio
import threading
from itertools import count

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.output_parsers import JsonOutputParser

from agentmw import AgentmwError
from agentmw.train.rollouts import GraphRollouts
from agentmw.train.rollouts.record import Cut
from agentmw.train.rollouts.report import summarize, warn_of_failure
from agentmw.train.rollouts.tasks import Tasks
from tests.train.rollouts.graphs import Fickle, agent, chain, scripted
from tests.train.rollouts.parts import calls

pytestmark = pytest.mark.usefixtures("no_thread_is_left")


def judged_by(judge, inner=None):
    def build(model, seed):
        graph, input, reward = (inner or agent())(model, seed)
        return graph, input, lambda state: judge(reward(state))

    return build


def parsing(model, seed):
    return chain(lambda state: (model | JsonOutputParser()).invoke(state["messages"]))


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: None, lambda: float("nan")])
def test_a_judge_that_fails_is_asked_again_and_no_reply_is_drawn_twice(listed, fault):
    asked = count()
    build = judged_by(lambda reward: reward if next(asked) == 2 else fault())
    source, sampler = scripted(listed, build, calls(listed, "a"), "Done")
    (rollout,) = source.sample([0], key=0)
    assert (rollout.reward, rollout.failure, len(rollout.turns), len(sampler.batches)) == (0.5, None, 2, 2)
    assert rollout.turns[0].acted[0].outcome.observation == "1"
    assert source.faults.take() == {"retries": 2}


@pytest.mark.parametrize(
    ("choice", "reward", "kind"),
    [
        (None, None, "dropped_rollouts"),
        (0, 0, "scored_failures"),
        (lambda error: 2 if isinstance(error, OutputParserException) else None, 2, "scored_failures"),
        (lambda error: 2 if isinstance(error, TimeoutError) else None, None, "dropped_rollouts"),
    ],
)
def test_a_reply_that_a_parser_rejects_is_scored_or_dropped(listed, caplog, choice, reward, kind):
    source, _ = scripted(listed, GraphRollouts(parsing, failure_reward=choice), "{}", "oops", "oops")
    good, bad = source.sample([0, 1], key=0)
    assert (good.reward, good.failure, good.dropped) == (1, None, False)
    assert (None if bad.dropped else bad.reward, bad.won, bad.ending) == (reward, False, "failure")
    assert bad.turns[0].message["content"] == "oops"
    assert source.faults.take() == {"retries": 2, kind: 1}
    assert "The graph failed with OutputParserException: Invalid json output: oops" in caplog.text
    assert "at test_failures.py:" in bad.failure

    (branch,) = source.branch([Cut(good, 0, 0)], key=1)
    assert (branch and branch.reward) == reward
    assert source.faults.take() == {"retries": 2, kind.replace("rollouts", "branches"): 1}


def test_the_user_may_choose_to_stop(listed):
    def stop(error):
        raise error

    with pytest.raises(OutputParserException):
        scripted(listed, GraphRollouts(parsing, failure_reward=stop), "oops")[0].sample([0], key=0)


def test_a_failure_before_the_policy_has_replied_is_never_scored(listed):
    broken = []

    def build(model, seed):
        return chain(lambda _: {} if not broken else 1 / 0, lambda _: {"messages": [model.invoke("Go")]})

    source, _ = scripted(listed, GraphRollouts(build, failure_reward=-1, retries=0), "Done")
    (parent,) = source.sample([0], key=0)
    broken.append(True)
    assert source.sample([0], key=1)[0].dropped and source.branch([Cut(parent, 0, 0)], key=2) == [None]
    assert source.faults.take() == {"dropped_rollouts": 1, "dropped_branches": 1}


def test_retries_are_counted_in_a_row_and_only_the_latest_call_of_another_model_is_made_anew(listed):
    said = {}

    def build(model, seed):
        def customer(state):
            line, earlier = (
                Fickle().invoke(state["messages"]).text,
                said.setdefault(len(state["messages"]), []),
            )
            earlier.append(line)
            assert line != earlier[0], "Each first line is unusable."
            return {"messages": [("user", line)]}

        def reply(state):
            return {"messages": [model.invoke(state["messages"])]}

        return chain(reply, customer, reply, customer, reply)

    source, _ = scripted(listed, GraphRollouts(build, retries=1), *"abc")
    (rollout,) = source.sample([0], key=0)
    assert (rollout.reward, source.faults.take()) == (6, {"retries": 2})
    assert [(len(lines), len(set(lines))) for lines in said.values()] == [(3, 2), (2, 2)]


@pytest.mark.parametrize("part", ["reward", "graph"])
@pytest.mark.parametrize("is_async", [False, True])
def test_what_hangs_is_left_behind_and_tried_again(listed, caplog, part, is_async):
    release, asked = threading.Event(), count()

    def slow(state):
        return release.wait() if next(asked) == 0 else None

    async def aslow(state):
        return await asyncio.Event().wait() if next(asked) == 0 else None

    async def ajudge(state):
        return await aslow(state) or 1

    def build(model, seed):
        nodes = [lambda _: {"messages": [model.invoke("Go")]}, aslow if is_async else slow]
        graph, input, _ = chain(*nodes[: 2 if part == "graph" else 1])
        return graph, input, ajudge if is_async else lambda state: slow(state) or 1

    async def abuild(model, seed):
        return build(model, seed)

    graphs = GraphRollouts(abuild if is_async else build, timeout=0.5, retries=20)
    (rollout,) = scripted(listed, graphs, "Done")[0].sample([0], key=0)
    release.set()
    assert (rollout.reward, len(rollout.turns)) == (1, 1)
    assert f"The {part} failed with TimeoutError: no progress within the `timeout` of 0.5" in caplog.text


def test_judges_and_first_nodes_run_side_by_side(listed):
    openings, judges, built = threading.Barrier(3, timeout=30), threading.Barrier(3, timeout=30), count()

    def build(model, seed):
        is_trial = next(built) == 0
        nodes = [lambda _: {} if is_trial or openings.wait() < 3 else None]
        graph, input, _ = chain(*nodes, *[lambda _: {"messages": [model.invoke("Go")]}] * 2)
        return graph, input, lambda state: judges.wait()

    rollouts = scripted(listed, build, *"abc", max_rounds=1)[0].sample([0, 1, 2], key=0)
    assert sorted(rollout.reward for rollout in rollouts) == [0, 1, 2]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"dropped_branches": 11, "diverged": 10}, "11 of 12 branches were dropped: 10 as their replay"),
        ({"scored_failures": 20}, "failed in 20 of 24 rollouts: 0 were dropped, and 20 got"),
        ({"dropped_rollouts": 1}, "all had the same reward"),
        ({"forked": 0.5}, "all had the same reward"),
        ({"forked": 0.0}, "enough to fork at"),
    ],
)
def test_the_last_warning_names_the_true_cause(caplog, row, words):
    warn_of_failure([{"rollouts": 24, "branches": 12, **row}], Tasks([0], []))
    (warning,) = caplog.messages
    assert words in warning


def test_an_earlier_evaluation_does_not_stand_in_for_a_last_one_that_was_dropped():
    rows = [{"starting_reward": 1, "held_out_reward": 2}, {"held_out_dropped_rollouts": 1}]
    summary = summarize(rows, Tasks([0], [1]), ())
    assert summary["starting_reward"] == 1 and "held_out_reward" not in summary


@pytest.mark.parametrize(
    "options",
    [{"retries": -1}, {"retries": 1.5}, {"timeout": 0}, {"timeout": None}, {"failure_reward": "drop"}],
)
def test_impossible_options_are_refused(options):
    with pytest.raises(AgentmwError, match=next(iter(options))):
        GraphRollouts(parsing, **options)
