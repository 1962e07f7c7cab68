import pytest

from agentmw import Recorder
from agentmw.envs import ToolEnvironment
from agentmw.evaluate import play
from agentmw.logs import analyze
from agentmw.models import ScriptedModel
from agentmw.runs import Store
from tests.chunks.desk import Desk, reply


@pytest.mark.parametrize("method", ["react", "chunk"])
def test_a_model_that_keeps_calling_a_missing_tool_is_told_stopped_and_reported(method, tmp_path):
    """https://github.com/langchain-ai/langchain/issues/37961"""
    desk, model = Desk(), ScriptedModel(replies=lambda messages: reply("missing a", "do b"))
    with Recorder(tmp_path / "runs.db") as recorder:
        (episode,) = play(
            lambda seed: ToolEnvironment(desk.tools, task="Go."),
            model,
            method=method,
            seeds=[0],
            name="desk",
            recorder=recorder,
            max_rounds=4,
        )
    assert (episode.won, len(model.prompts), desk.done) == (False, 4, [])
    told = model.prompts[1][2]
    assert told.status == "error" and "missing" in told.content and "slow" in told.content
    with Store(tmp_path / "runs.db") as store:
        assert analyze(store.runs())["loops"]["examples"] == [
            {"run": episode.run_id, "tool": "missing", "times": 4}
        ]
