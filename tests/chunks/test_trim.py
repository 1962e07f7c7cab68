"""With `trim`, a model that is held to legal actions sees only the part of each chunk that ran."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from typer.testing import CliRunner

from agentmw import AgentmwError, ChunkExecutor, Recorder
from agentmw.chunks import bind_legal
from agentmw.cli.app import app
from agentmw.envs import Action, ToolEnvironment
from agentmw.evaluate import play
from agentmw.models.chat import ChatModel
from agentmw.runs import Store
from tests.chunks.desk import Desk, reply


class Held(ChatModel):
    """Follows a script, and may be held to legal actions, which `ScriptedModel` may not."""

    replies: list[AIMessage]
    prompts: list

    @property
    def _llm_type(self):
        return "held"

    def _generate(self, messages, *_, **__):
        self.prompts.append(messages)
        return ChatResult(generations=[ChatGeneration(message=self.replies[len(self.prompts) - 1])])


class Listed(ToolEnvironment):
    def __init__(self, seed=0):
        super().__init__(Desk().tools, task="Go.")

    def legal_actions(self):
        return [Action("do", {"what": "a"})]


def held(*replies):
    return Held("held", replies=[*replies, AIMessage("Done.")], prompts=[])


def history(*chunks):
    messages = [HumanMessage("Go.")]
    for chunk in chunks:
        messages += [chunk, *ChunkExecutor(Listed(), max_actions=3).invoke({"messages": [chunk]})["messages"]]
    return messages


def outline(messages):
    """A reply as the ids of its calls, and a result as the id that it answers."""
    return [[c["id"] for c in m.tool_calls] if m.type == "ai" else m.tool_call_id for m in messages[1:]]


@pytest.mark.parametrize(
    ("chunks", "seen"),
    [
        ([reply("do a", "do b")], [["a", "b"], "a", "b"]),
        ([reply("do a", "fail b", "do c")], [["a"], "a"]),
        ([reply("do a", "do b", "do c", "do d")], [["a", "b", "c"], "a", "b", "c"]),
        ([reply("fail a", "do b")], [["a", "b"], "a", "b"]),
        ([reply("do a", "fail b"), reply("do c", "missing d")], [["a"], "a", ["c"], "c"]),
        ([reply("do a", "do b"), reply("do a", "fail b")], [["a", "b"], "a", "b", ["a"], "a"]),
    ],
    ids=["all ran", "one failed", "past the limit", "the first failed", "two chunks", "ids repeat"],
)
def test_the_prompt_loses_what_did_not_run_and_the_history_keeps_it(chunks, seen):
    model, messages = held(), history(*chunks)
    before = outline(messages)
    bind_legal(model, Listed(), trim=True).invoke(messages)
    assert outline(model.prompts[0]) == seen
    assert outline(messages) == before


def test_a_prompt_may_be_plain_text():
    model = held()
    bind_legal(model, Listed(), trim=True).invoke("Go.")
    assert model.prompts == [[HumanMessage("Go.")]]


@pytest.mark.parametrize(("trim", "seen"), [(True, [["a"], "a"]), (False, [["a", "b"], "a", "b"])])
def test_an_episode_records_the_failed_action_and_the_prompt_as_it_was_shown(trim, seen, tmp_path):
    model = held(reply("do a", "fail b"))
    with Recorder(tmp_path / "runs.db") as recorder:
        play(Listed, model, method="chunk", seeds=[0], name="desk", legal=True, trim=trim, recorder=recorder)
    assert outline(model.prompts[1]) == seen
    with Store(tmp_path / "runs.db") as store:
        (run,) = store.runs()
    assert [step.name for step in run.steps if step.error] == ["fail"]
    assert len(run.steps[-1].input["messages"]) == len(model.prompts[1])


def test_the_flag_reaches_the_model_and_needs_legal(monkeypatch, tmp_path):
    model = held(reply("do a", "fail b"))
    monkeypatch.setattr("agentmw.cli.run.load_model", lambda name, **options: model)
    monkeypatch.setattr("agentmw.envs.make_env", lambda name, seed: Listed())
    command = ["run", "desk", "--method", "chunk", "--trim", "--store", str(tmp_path / "runs.db")]
    with pytest.raises(AgentmwError, match=r"must be held to legal actions\. Add .*legal"):
        CliRunner().invoke(app, command, catch_exceptions=False)
    assert CliRunner().invoke(app, [*command, "--legal"], catch_exceptions=False).exit_code == 0
    assert outline(model.prompts[1]) == [["a"], "a"]
