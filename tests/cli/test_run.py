import json

import pytest
from typer.testing import CliRunner

from agentmw import AgentmwError
from agentmw.cli.app import app
from agentmw.runs import Store

pytest.importorskip("textarena", reason="needs the 'games' extra")


def test_json_output_and_the_store_agree(tiny_folder, tmp_path):
    store = tmp_path / "runs.db"
    options = (
        f"--method chunk --episodes 2 --seed 7 --max-rounds 1 --json --model {tiny_folder} --store {store}"
    )
    result = CliRunner().invoke(
        app, ["run", "textarena:LightsOut-v0", *options.split()], catch_exceptions=False
    )
    summary = json.loads(result.stdout)
    assert (summary["episodes"], summary["success"], summary["rounds"]) == (2, 0, 1)
    with Store(store) as runs:
        assert [(run.seed, run.rewards["reward"]) for run in runs.runs()] == [(7, 0), (8, 0)]
        assert sum(step.kind == "tool" for run in runs.runs() for step in run.steps) == 2 * summary["actions"]


def test_a_wrong_game_is_refused_before_the_model_loads_or_a_store_is_made(tmp_path):
    result = CliRunner().invoke(
        app, ["run", "chess", "--model", "missing", "--store", str(tmp_path / "runs.db")]
    )
    assert isinstance(result.exception, AgentmwError) and "textarena:" in str(result.exception)
    assert not list(tmp_path.iterdir())
