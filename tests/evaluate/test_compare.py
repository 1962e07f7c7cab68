import json
import math
import random

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from scipy.stats import binom

from agentmw import AgentmwError
from agentmw.cli.compare import render
from agentmw.demo.desk import Desk
from agentmw.demo.teacher import teacher
from agentmw.evaluate import benches, compare, promote, rollback
from agentmw.evaluate.comparing import _name
from agentmw.evaluate.comparison import Figure, cost_verdict, saving_verdict
from agentmw.intervals import share_interval
from agentmw.models import ScriptedModel
from agentmw.runs import Store
from tests.gate.parts import adapter, gated, sure
from tests.train.logs import TOOLS, calls, record


def agent(name):
    """The name is how many lookups it makes, and in how many of each hundred tasks it fails."""
    lookups, failures = map(int, name.split("-"))

    def reply(messages):
        message = calls(("find", "A1")) if len(messages) < 2 * lookups else AIMessage("Done.")
        message.usage_metadata = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        return message

    graph = create_agent(ScriptedModel(replies=reply), TOOLS)

    def attempt(seed, config):
        graph.invoke({"messages": ["Help."]}, config)
        return seed % 100 >= failures

    return attempt


@pytest.mark.parametrize(("gains", "losses", "ties"), [(150, 86, 1364), (0, 0, 50), (0, 3, 7), (4, 1, 0)])
def test_each_end_of_the_interval_is_where_the_score_test_rejects(gains, losses, ties):
    tasks = gains + losses + ties

    def score(mean):
        loss = np.linspace(max(0, -mean), (1 - mean) / 2, 200_001)[1:-1]
        likelihood = gains * np.log(loss + mean) + losses * np.log(loss) + ties * np.log(1 - 2 * loss - mean)
        variance = 2 * loss[likelihood.argmax()] + mean - mean**2
        return (gains - losses - tasks * mean) / math.sqrt(tasks * variance)

    ends = share_interval([1] * gains + [-1] * losses + [0] * ties)
    assert list(map(score, ends)) == pytest.approx([1.96, -1.96], abs=1e-3)


def test_a_candidate_that_is_worse_by_the_margin_seldom_passes():
    rng = random.Random(0)
    draws = ([(rng.random() < 0.05) - (rng.random() < 0.07) for _ in range(300)] for _ in range(1000))
    assert sum(share_interval(differences)[0] >= -0.02 for differences in draws) <= 40


@pytest.mark.parametrize("tasks", [100, 189, 300, 1000])
def test_nor_does_one_that_never_wins_a_task(tasks):
    passing = [k for k in range(30) if share_interval([-1] * k + [0] * (tasks - k))[0] >= -0.02]
    assert binom.pmf(passing, tasks, 0.02).sum() <= 0.03
    assert bool(passing) == (tasks >= 189)


@pytest.mark.parametrize(
    ("candidate", "least", "passed", "why"),
    [
        ("2-0", 0.0, False, "+50.0%. That does not rule out a rise of more than 0%."),
        ("2-0", -0.5, True, "That rules out a rise of more than 50%."),
        ("1-0", 0.0, True, "That rules out a rise of more than 0%."),
        ("0-0", 0.5, True, "-50.0%. That shows a saving of 50%."),
        ("0-0", 0.6, False, "That does not show a saving of 60%."),
        ("0-2", 0.5, False, "That is a loss of more than the 60 allowed."),
    ],
)
def test_a_required_saving_is_judged_beside_the_loss(candidate, least, passed, why):
    result = compare("1-0", candidate, agent=agent, seeds=range(3), margin=0.6, min_saving=least)
    assert result["passed"] == passed and why in result["verdict"]


def test_a_rise_in_cost_that_is_not_judged_is_noted():
    result = compare("1-0", "2-0", agent=agent, seeds=range(3), margin=0.6)
    assert result["passed"] and "takes 50% more tokens" in result["notes"][0]


def test_a_saving_that_is_not_certain_does_not_pass():
    cost = Figure(baseline=100, candidate=70, difference=-30, interval=(-55, -5))
    assert [saving_verdict("cost", cost, least, 50)[0] for least in (0.05, 0.1)] == [True, False]
    free = Figure(baseline=0, candidate=0.01, difference=0.01, interval=(0.01, 0.01))
    assert not saving_verdict("cost", free, -0.5, 50)[0]


def test_a_cost_that_nobody_reports_is_refused_at_the_first_task():
    done = []
    with pytest.raises(AgentmwError, match=r"no dollars.*one of: tokens, rounds, seconds"):
        compare(
            "1-0", "0-0", agent=agent, min_saving=0, saving_in="dollars", progress=lambda *at: done.append(at)
        )
    assert done == [(1, 300)]


def test_an_agent_is_measured_in_pairs_and_its_runs_are_kept(tmp_path):
    result = compare("2-1", "0-1", agent=agent, seeds=range(20), margin=0.2, record=tmp_path / "runs.db")
    figures = {name: (each["baseline"], each["candidate"]) for name, each in result["figures"].items()}
    assert figures.pop("seconds") > (0, 0)
    assert figures == {"success": (0.95, 0.95), "rounds": (3, 1), "tokens": (30, 10)}
    assert result["passed"] and result["figures"]["rounds"]["interval"] == [-2, -2]
    with Store(tmp_path / "runs.db") as store:
        assert sum(run.rewards["reward"] for run in store.runs()) == 38


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (("0-0", "0-3"), "a loss of more than the 2 allowed"),
        (("0-0", "0-0"), "more tasks"),
        (("0-9", "0-9"), "is 0"),
    ],
)
def test_worse_unproven_and_useless_candidates_do_not_pass(names, cause):
    result = compare(*names, agent=agent, seeds=range(8))
    assert not result["passed"] and cause in result["verdict"]


def test_a_stopped_comparison_goes_on_and_an_exception_is_no_loss(tmp_path):
    played, out = [], tmp_path / "comparison.json"

    def flaky(name):
        def attempt(seed, config):
            played.append(seed)
            if len(played) == 5:
                raise ConnectionError
            return agent(name)(seed, config)

        return attempt

    with pytest.raises(ConnectionError):
        compare("0-0", "1-0", agent=flaky, seeds=range(4), out=out)
    with (tmp_path / "comparison.json.partial").open("a") as journal:
        journal.write("[[1.0, ")
    with pytest.raises(ValueError, match="typo"):
        compare("0-0", "typo", agent=flaky, seeds=range(4), out=out)
    del played[5:]
    result = compare("0-0", "1-0", agent=flaky, seeds=np.arange(4), out=out)
    assert played == [0, 0, 1, 1, 2, 2, 2, 3, 3] and result["figures"]["success"]["baseline"] == 1
    assert json.loads(out.read_text()) == result and list(tmp_path.iterdir()) == [out]


def test_the_two_take_turns_to_go_first():
    played = []

    def noting(name):
        return lambda seed, config: played.append(name) or agent(name)(seed, config)

    results = compare("0-0", "1-0", agent=noting, seeds=range(2))["results"]
    assert played == ["0-0", "1-0", "1-0", "0-0"]
    assert [(row["baseline"]["rounds"], row["candidate"]["rounds"]) for row in results] == [(1, 2)] * 2


@pytest.mark.parametrize("option", ["out", "record"])
def test_nothing_is_written_inside_an_adapter(tmp_path, option):
    with pytest.raises(AgentmwError, match="would change it"):
        compare("0-0", adapter(tmp_path), agent=agent, **{option: tmp_path / "file"})


@pytest.mark.parametrize("url", ["postgresql://me:se?c@ret@host/db", "postgresql://host/db?password=secret"])
def test_a_stores_password_stays_out_of_the_file(url):
    assert _name(url) == "postgresql://host/db"


def test_models_play_an_environment(monkeypatch):
    models = {"rules": teacher(), "idle": ScriptedModel(replies=lambda messages: "No.")}
    monkeypatch.setattr(benches, "load_model", models.get)
    figures = compare("idle", "rules", env=Desk, seeds=range(4))["figures"]
    assert (figures["success"]["difference"], figures["rounds"]["candidate"]) == (1, 4.5)
    assert "tokens" not in figures


def test_on_logs_the_measure_is_agreement_on_tasks_that_nothing_was_fitted_to(tmp_path, monkeypatch):
    for number in range(6):
        record(tmp_path / "runs.db", f"A{number}", [("find", f"A{number}")], task=f"t{number}")
    small = ScriptedModel(replies=lambda m: sure(calls(("find", "A5")) if len(m) == 2 else AIMessage("Bye.")))
    monkeypatch.setattr(benches, "load_model", lambda name: small)
    folder = adapter(gated(tmp_path / "adapter", tasks=["t2", "t3"]), held_out=["t2", "t3", "t4", "t5"])

    def rows(**options):
        result = compare("logged", folder, store=tmp_path / "runs.db", **options)
        assert result["measure"] == "agreement" and "success" not in result["figures"]
        return {
            row["task"]: (row["candidate"]["quality"], row["candidate"]["rounds"])
            for row in result["results"]
        }

    assert rows() == {"t2": (0.5, 2), "t3": (0.5, 2), "t4": (0.5, 2), "t5": (1, 2)}
    assert rows(gate=True) == {"t4": (0, 1), "t5": (1, 1)}

    last_week = adapter(tmp_path / "last-week", "v0", held_out=["t2"])
    for started_from, tasks in [("v0", 2), ("another", 1)]:
        this_week = adapter(tmp_path / "this-week", held_out=["t2", "t3"], started_from=started_from)
        assert compare(last_week, this_week, store=tmp_path / "runs.db")["tasks"] == tasks

    logs, live = {"store": tmp_path / "runs.db", "gate": True}, tmp_path / "live"
    compare("logged", folder, margin=0.99, out=tmp_path / "comparison.json", **logs)
    promote(live, folder, tmp_path / "comparison.json")
    rollback(live)
    assert compare(live, folder, **logs)["figures"]["rounds"]["baseline"] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "exactly one"),
        ({"agent": agent, "env": Desk}, "exactly one"),
        ({"agent": agent, "gate": True}, "`store`"),
        ({"agent": agent, "margin": 2}, "margin"),
        ({"agent": agent, "seeds": []}, "no seeds"),
        ({"agent": agent, "out": __file__}, "not a comparison"),
        ({"agent": agent, "out": "same", "record": "./same"}, "a file of its own"),
        ({"agent": "nowhere:agent"}, "cannot be imported"),
        ({"agent": lambda name: None}, "function of a seed"),
        ({"agent": lambda name: lambda seed, config: 7}, "from 0 to 1"),
        ({"agent": lambda name: lambda seed, config: 1}, "Pass the given config"),
    ],
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(AgentmwError, match=cause):
        compare("0-0", "0-0", **options)


def test_one_task_gives_no_interval_and_proves_no_saving(capsys):
    render(compare("2-0", "1-0", agent=agent, seeds=[0]))
    printed = capsys.readouterr().out
    assert "1 task " in printed and "unknown" in printed
    same, cheaper = (
        Figure(baseline=1, candidate=value, difference=value - 1, interval=(value - 1, value - 1))
        for value in (1, 0.5)
    )
    assert [cost_verdict(same, cheaper, 0.02, tasks)[0] for tasks in (1, 20)] == [False, True]
