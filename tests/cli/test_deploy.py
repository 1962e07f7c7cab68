"""calibrate, compare, promote, rollback and releases, through the entry point that sets the exit code."""

import json
import re
import sys
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from sqlalchemy import make_url

from agentmw.cli.app import main
from agentmw.explore import Policy
from agentmw.gate.rule import GateRule
from agentmw.models import ScriptedModel
from agentmw.runs import Store
from tests.explore.trees import as_json, chains
from tests.gate.parts import adapter, sure
from tests.train.logs import calls, record

LAZY = "def choose(search):\n    return [] if search.calls else [0]\n"
KEEN = "def choose(search):\n    return search.everything()\n"
ON_WORLDS = "--worlds worlds.jsonl --margin 0.3"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("worlds.jsonl").write_text(f"{json.dumps(as_json(chains([[1.0, 2.0], [3.0, 4.0]])))}\n" * 10)
    Path("lazy.py").write_text(LAZY)
    Path("keen.py").write_text(KEEN)


@pytest.fixture
def agentmw(monkeypatch, capsys):
    """Gives standard output or, where the command is to fail, standard error."""

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["agentmw", *command.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        if status in (1, 2):
            assert not out
            return err
        return json.loads(out) if "--json" in command else out

    return run


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "runs.db"
    for number in range(6):
        record(path, f"A{number}", [("find", f"A{number}"), ("refund", f"A{number}")], task=f"t{number}")
    return path


@pytest.fixture
def loaded(monkeypatch):
    """Makes `small` an adapter that always agrees with the logs, and lists the names that it is loaded by."""

    def reply(messages):
        order, done = re.search(r"A\d", messages[1].text)[0], sum(m.type == "tool" for m in messages)
        return sure(calls((["find", "refund"][done], order)) if done < 2 else AIMessage("Done."), 0.96)

    def load(name):
        names.append(name)
        return ScriptedModel(replies=reply)

    names = []
    monkeypatch.setattr("agentmw.cli.calibrate.load_model", load)
    monkeypatch.setattr("agentmw.evaluate.benches.load_model", load)
    adapter(Path("small"), held_out=[f"t{number}" for number in range(5)])
    return names


def row(text, first):
    """The other cells of the table's row that begins so."""
    rows = ([cell.strip() for cell in line.split("│")[1:-1]] for line in text.splitlines())
    return next(cells[1:] for cells in rows if cells[:1] == [first])


def test_calibrate_shows_its_curve_and_its_promise(agentmw, store, loaded):
    text = agentmw(f"calibrate small --store {store} --error 0.5")
    assert row(text, "0.95") == ["66.7%", "100.0%", "0.0%"]
    assert "Judged on 15 turns of 5 held-out tasks." in text
    assert "Above a confidence of 0.5000, it takes 66.7% of turns." in text and "at most 50% of tasks" in text
    assert (GateRule.load("small").threshold, loaded) == (0.5, ["small"])


def test_calibrates_flags_reach_the_rule(agentmw, store, loaded):
    flags = "--error 0.5 --reserve ref* --reserve notify --unseen --model other --json"
    summary = agentmw(f"calibrate small --store {store} {flags}")
    rule = GateRule.load("small")
    assert summary == rule.summary and (summary["tasks"], summary["taken"]) == (6, 1 / 3)
    assert (rule.reserved, loaded) == (["ref*", "notify"], ["other"])


def test_a_closed_gate_is_a_result_and_says_what_would_open_it(agentmw, store, loaded):
    text = agentmw(f"calibrate small --store {store}")
    assert "The gate will hand over every turn. An error rate of 0.05 needs at least 59" in text
    assert GateRule.load("small").threshold is None


def test_compare_prints_what_it_saves_without_each_tasks_results(agentmw):
    printed = agentmw(f"compare full-grid keen.py {ON_WORLDS} --out new/keen.json --json")
    saved = json.loads(Path("new/keen.json").read_text())
    assert len(saved.pop("results")) == printed["tasks"] == 10
    assert printed == saved and printed["passed"]


def test_a_candidate_that_does_not_pass_is_a_result_and_promote_refuses_it(agentmw):
    text = agentmw(f"compare full-grid lazy.py {ON_WORLDS}")
    assert row(text, "attainment")[:3] == ["100.0%", "25.0%", "-75.0%"]
    assert row(text, "rounds")[:3] == ["4.00", "1.00", "-3.00"]
    assert "Rounds are attempts." in text and "Not passed. " in text
    assert "error: The comparison did not pass." in agentmw("promote live lazy.py", status=1)
    assert not Path("live").exists()


def test_compare_can_fail_a_job_by_its_exit_code(agentmw):
    assert "Passed. " in agentmw(f"compare full-grid keen.py {ON_WORLDS} --exit-code")
    saving = "--min-saving 0.1 --saving-in rounds --exit-code --json"
    assert not agentmw(f"compare full-grid keen.py {ON_WORLDS} {saving}", status=3)["passed"]
    assert "does not show a saving of 10%" in agentmw("promote live keen.py", status=1)


def test_a_pointer_in_postgres_is_named_by_its_url(agentmw, postgres, monkeypatch):
    monkeypatch.setenv("AGENTMW_CACHE", "cache")
    live = f"{postgres}#live"
    commands = [f"compare full-grid keen.py {ON_WORLDS}", f"promote {live} keen.py", f"releases {live}"]
    commands += [f"compare {live} lazy.py {ON_WORLDS} --json", f"rollback {live}"]
    printed = str(list(map(agentmw, commands)))
    assert printed.count("#live names version") == 2 and make_url(postgres).password not in printed
    assert "such as #live" in agentmw(f"releases {postgres}", status=1)


def test_compare_puts_a_calibrated_adapter_in_front_of_the_logged_model(agentmw, store, loaded):
    agentmw(f"calibrate small --store {store} --error 0.5")
    text = agentmw(f"compare logged small --store {store} --gate --unseen")
    assert "1 task " in text  # The other five chose the threshold.
    assert row(text, "rounds")[:2] == ["3.00", "1.00"] and "It is not success." in text


def wins_odd_seeds(name):
    return lambda seed, config: RunnableLambda(lambda seed: seed % 2).invoke(seed, config)


def test_compare_plays_an_agent_on_the_seeds_that_are_asked_for(agentmw):
    flags = f"--agent {__name__}:wins_odd_seeds --seed 7 --episodes 3 --record live.db --json"
    assert agentmw(f"compare old new {flags}")["figures"]["success"]["candidate"] == pytest.approx(2 / 3)
    with Store("live.db") as runs:
        assert [run.seed for run in runs.runs()] == [7, 7, 8, 8, 9, 9]


def test_a_release_is_promoted_listed_and_rolled_back(agentmw):
    old, new = (Policy.load(name).version for name in ("full-grid", "keen.py"))
    assert "Passed. " in agentmw(f"compare full-grid keen.py {ON_WORLDS}")
    assert f"live names version {new}. It named version {old}." in agentmw("promote live keen.py")
    assert re.fullmatch(
        rf"{old} .* earlier +The baseline of the next\.\n{new} .* in use +The candidate's attainment .*\n",
        agentmw("releases live"),
    )
    assert f"live names version {old}. It named version {new}." in agentmw("rollback live")
    assert re.fullmatch(rf"{old} .* in use .*\n{new} .* rolled back .*\n", agentmw("releases live"))
    assert "live names no release." in agentmw("rollback live")
    assert "rolled back already" in agentmw("rollback live", status=1)


def test_a_pointers_commands_print_json(agentmw):
    old, new = (Policy.load(name).version for name in ("full-grid", "keen.py"))
    verdict = agentmw(f"compare full-grid keen.py {ON_WORLDS} --out keen.json --json")["verdict"]
    promoted = agentmw("promote live keen.py --comparison keen.json --json")
    assert Path(promoted.pop("pointer")).samefile("live") and promoted == {"version": new, "previous": old}
    first, second = agentmw("releases live --json")["releases"]
    assert [(each["version"], each["in_use"]) for each in (first, second)] == [(old, False), (new, True)]
    assert (first["evidence"], second["evidence"]["verdict"]) == (None, verdict)
    back = agentmw("rollback live --json")
    assert (back["version"], back["previous"]) == (old, new)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("calibrate missing", "no folder missing. Name one"),
        ("calibrate . --error 5", "above 0 and below 1"),
        ("calibrate . --store missing.db", r"missing\.db"),
        ("compare full-grid keen.py", "exactly one of --env, --agent, --store and --worlds"),
        ("compare full-grid keen.py --worlds worlds.jsonl --gate", "Use them with --store"),
        ("compare full-grid keen.py --worlds worlds.jsonl --margin 2", "Try 0.02"),
        ("compare full-grid keen.py --worlds worlds.jsonl --out lazy.py", "not a comparison. Name another"),
        ("compare full-grid keen.py --worlds worlds.jsonl --min-saving 10", "--min-saving must be a share"),
        ("compare full-grid missing.py --worlds worlds.jsonl", r"missing\.py"),
        ("promote live keen.py", r"Cannot read comparison\.json.*agentmw compare"),
        ("promote live keen.py --comparison worlds.jsonl --json", "not a comparison"),
        ("rollback live", "live is not a pointer"),
        ("releases keen.py --json", r"keen\.py is not a pointer"),
    ],
)
def test_a_mistake_gets_one_line_and_status_1_and_changes_nothing(agentmw, command, message):
    def files():
        return {path: path.read_bytes() for path in Path().iterdir()}

    before = files()
    assert re.fullmatch(f"error: .*{message}.*\n", agentmw(command, status=1))
    assert files() == before


@pytest.mark.parametrize(
    ("command", "named"),
    [("compare full-grid", "candidate"), ("compare a b --episodes 0", "episodes"), ("rollback", "pointer")],
)
def test_a_malformed_command_line_has_status_2(agentmw, command, named):
    assert named in agentmw(command, status=2).lower()
