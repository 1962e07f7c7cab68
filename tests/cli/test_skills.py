import json

import pytest
from typer.testing import CliRunner

from agentmw import AgentmwError
from agentmw.cli.app import app
from tests.chunks.skills.runs import induced, room_trace


def shown(*arguments):
    return CliRunner().invoke(app, ["skills", *map(str, arguments)], catch_exceptions=False).stdout


def test_an_adapters_folder_is_shown_as_code_and_as_json(tmp_path):
    library = induced([room_trace(seed) for seed in range(4)])
    library.record(["take_put"], True)
    library.save(tmp_path)
    assert "take_put: mined subskill, logged 4 times, won 1 of 1\n    def take_put(" in shown(tmp_path)
    result = json.loads(shown(tmp_path / "skills.json", "--json"))
    assert (result["composites"], result["subskills"]) == (1, 2)
    assert result["skills"][0]["parameters"]["required"] == ["put_in"]


def test_stored_text_cannot_steer_the_terminal(tmp_path):
    skill = {"code": "def go():\n    act('[red]\x1b[2J\u202e')", "category": "\x1b[H"}
    (tmp_path / "skills.json").write_text(json.dumps({"format": 1, "skills": [skill]}))
    assert r"act('[red]\x1b[2J\u202e')" in (text := shown(tmp_path))
    assert "\x1b" not in text


def test_a_folder_without_skills_is_refused(tmp_path):
    with pytest.raises(AgentmwError, match=r"Cannot read .*skills\.json"):
        shown(tmp_path)
