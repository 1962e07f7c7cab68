"""On every way from an agent to a trainer, the replies are those that the model wrote."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, messages_to_dict
from langgraph.checkpoint.sqlite import SqliteSaver

from agentmw import Recorder
from agentmw.logs import export, import_logs
from agentmw.logs.turns import turns
from agentmw.middleware import ChunkMiddleware
from agentmw.models import ScriptedModel
from agentmw.runs import Store
from tests.chunks.desk import THREAD, Desk, reply

DUMPS = {
    "dumpd": dumpd,
    "to_dict": messages_to_dict,
    "model_dump": lambda messages: [message.model_dump() for message in messages],
}


def imported(path):
    import_logs([path], target := path.with_name(f"{path.name}.runs.db"))
    with Store(target) as store:
        return list(store.runs())


def dumped(messages, path):
    path.write_text(json.dumps({"messages": messages}))
    return imported(path)


def ids(message):
    return "".join(call["id"] for call in message.get("tool_calls", ()))


def learned(runs):
    """Each reply that a trainer gets, after the replies in its prompt."""
    (run,) = runs
    return [[ids(m) for m in [*turn.prompt, turn.reply] if m["role"] == "assistant"] for turn in turns(run)]


@pytest.mark.parametrize("way", ["recorder", "checkpoints", *DUMPS])
def test_a_chunk_stays_one_reply(way, tmp_path):
    model = ScriptedModel(replies=[reply("do a", "do b"), reply("do c", "fail d", "do e", "do f"), "Done."])
    with SqliteSaver.from_conn_string(str(tmp_path / "saved.db")) as saver, Store(tmp_path / "r.db") as store:
        agent = create_agent(model, Desk().tools, middleware=[ChunkMiddleware()], checkpointer=saver)
        with Recorder(store) as recorder:
            state = agent.invoke({"messages": [("user", "Go.")]}, {**THREAD, "callbacks": [recorder]})
        runs = list(store.runs())
    if way == "checkpoints":
        runs = imported(tmp_path / "saved.db")
    elif way in DUMPS:
        runs = dumped(DUMPS[way](state["messages"]), tmp_path / "dump.jsonl")
    export(runs, tmp_path / "out.jsonl")
    expected = [["ab"], ["ab", "cdef"], ["ab", "cdef", ""]]
    assert learned(runs) == learned(imported(tmp_path / "out.jsonl")) == expected
    assert [call.result for call in turns(runs[0])[0].calls] == ["a", "b"]


@pytest.mark.parametrize("notes", [{}, {"chunk": "trimmed away"}])
def test_a_synthetic_turn_without_its_reply_is_only_context(notes, tmp_path):
    made_up = reply("do a")
    made_up.response_metadata = {"agentmw": {"origin": "synthetic", **notes}}
    runs = dumped(dumpd([HumanMessage("Go."), made_up, AIMessage("Done.")]), tmp_path / "dump.jsonl")
    export(runs, tmp_path / "out.jsonl")
    assert learned(runs) == learned(imported(tmp_path / "out.jsonl")) == [["a", ""]]
