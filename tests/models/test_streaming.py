import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessageChunk
from langgraph.graph import START, MessagesState, StateGraph

from agentmw import Recorder
from agentmw.models import LocalModel
from agentmw.models.engine import scheduler
from agentmw.models.streaming import settled
from agentmw.models.text.families import NATIVE, Llama
from agentmw.models.text.syntax import LISTED, TAGGED
from agentmw.runs import Store
from tests.families import CALLS

PIECES = [
    "a",
    " ",
    "\n",
    "[",
    "f(",
    ")]",
    "<tool",
    "_call>",
    "<think>",
    "</think>",
    "ST",
    "OP",
    "x" * 60 + " ",
]


def find(order: int) -> str:
    """Look up an order."""
    return "late"


@pytest.fixture(scope="module")
def model(tiny_folder):
    return LocalModel(tiny_folder, max_tokens=200)


@pytest.fixture
def says(model, monkeypatch):
    """Make every reply this text, one token a pass."""

    def script(text):
        tokens = [*model._template.text(text), model._template.end]
        monkeypatch.setattr(model._engine, "drafted", 0)
        monkeypatch.setattr(
            scheduler, "draw", lambda replies, _: [r.take(tokens[len(r.tokens)], -0.5) for r in replies]
        )

    return script


@given(st.lists(st.sampled_from(PIECES), max_size=9), st.sampled_from([LISTED, TAGGED]))
def test_nothing_is_sent_that_the_reply_will_not_hold(pieces, syntax):
    whole = "".join(pieces).partition("STOP")[0]
    for length in range(len(pieces)):
        if "STOP" not in (begun := "".join(pieces[:length])):
            assert syntax.read(whole)["content"].startswith(settled(begun, ["STOP"], syntax))


@pytest.mark.parametrize(
    ("syntax", "tag"), [*((syntax, "") for syntax in NATIVE), (Llama(), "<|python_tag|>")]
)
def test_no_part_of_any_familys_call_is_sent_as_text(syntax, tag):
    whole = f"Let me look.\n{tag}{syntax.write_calls(CALLS)}"
    assert max((settled(whole[:end], [], syntax) for end in range(len(whole))), key=len) == "Let me look."


@pytest.mark.parametrize(
    ("text", "stop"),
    [
        ("Tokyo is 東京 🙂 to some.", None),
        ("One moment, please.\n[find(order=7), find(order=8)]", None),
        ("I will look.\n[find(order=", None),
        ("Read all the way to THE END and beyond", ["THE END"]),
    ],
)
def test_the_chunks_add_up_to_the_reply(model, says, text, stop):
    says(text)
    bound = model.bind_tools([find])
    whole, chunks = bound.invoke("Go.", stop=stop), list(bound.stream("Go.", stop=stop))
    joined = sum(chunks[1:], chunks[0])
    assert len(chunks) > 3
    assert (joined.content, joined.response_metadata) == (whole.content, whole.response_metadata)
    assert [call["args"] for call in joined.tool_calls] == [call["args"] for call in whole.tool_calls]
    assert len(joined.invalid_tool_calls) == len(whole.invalid_tool_calls)
    assert joined.usage_metadata["output_tokens"] == whole.usage_metadata["output_tokens"]


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_graph_streams_tokens_and_the_recorder_still_gets_their_ids(
    model, says, tmp_path, asynchronous
):
    says("It is on its way.")
    graph = StateGraph(MessagesState).add_node("say", (lambda state: state["messages"]) | model | _reply)
    graph = graph.add_edge(START, "say").compile()
    with Recorder(tmp_path / "runs.db") as recorder:
        call = {
            "input": {"messages": ["Where?"]},
            "config": {"callbacks": [recorder]},
            "stream_mode": "messages",
        }
        events = (
            [event async for event in graph.astream(**call)] if asynchronous else list(graph.stream(**call))
        )
    assert all(isinstance(chunk, AIMessageChunk) for chunk, _ in events)
    assert [chunk.content for chunk, _ in events] == ["It", " is", " on", " its", " way", ".", ""]
    with Store(tmp_path / "runs.db") as store:
        (tokens,) = [step.tokens for run in store.runs() for step in run.steps if step.tokens]
    assert tokens.logprobs == [-0.5] * 7


def _reply(message):
    return {"messages": [message]}


def test_a_reader_that_leaves_ends_the_reply(model, says):
    says("word " * 100)
    before = model._engine.cache.computed
    stream = model.stream("Go on.")
    next(stream)
    stream.close()
    model.score(["Go on."], ["yes", "no"])
    assert model._engine.cache.computed - before < 50
