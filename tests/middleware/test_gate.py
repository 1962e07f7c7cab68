import asyncio
import json
import math
import shutil
import threading
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from agentmw import AgentmwError, Recorder
from agentmw.gate.novelty import words_of
from agentmw.logs import analyze
from agentmw.logs.turns import turns
from agentmw.middleware import ChunkMiddleware, GateMiddleware
from agentmw.models import ScriptedModel
from agentmw.runs import Store
from tests.gate.parts import adapter, gated, sure
from tests.train.logs import TOOLS, calls

PLAN = [("find", "A1"), ("refund", "A1")]
REQUEST = {"messages": ["Help with A1."]}


def planned(messages):
    done = sum(message.type == "tool" for message in messages)
    return calls(PLAN[done]) if done < len(PLAN) else AIMessage("Done.")


@pytest.fixture(params=["sync", "async"])
def play(request, tmp_path):
    """Returns the gate's decisions, the calls to the agent's model, and the recorded run."""

    def play(
        policy=lambda messages: sure(planned(messages)), rule=None, stack=lambda gate: [gate], **options
    ):
        big, small = ScriptedModel(replies=planned), ScriptedModel(replies=policy)
        gate = GateMiddleware(gated(tmp_path / "adapter", **rule or {}), load=lambda folder: small, **options)
        agent = create_agent(big, TOOLS, middleware=stack(gate))
        with Recorder(tmp_path / "runs.db") as recorder:
            call = (REQUEST, {"callbacks": [recorder]})
            state = agent.invoke(*call) if request.param == "sync" else asyncio.run(agent.ainvoke(*call))
        assert [m.name for m in state["messages"] if m.type == "tool"] == ["find", "refund"]
        assert state["messages"][-1].text == "Done."
        with Store(tmp_path / "runs.db") as store:
            *_, run = store.runs()
        return (
            [step.meta["gate"]["decision"] for step in run.steps if "gate" in step.meta],
            len(big.prompts),
            run,
        )

    return play


def test_the_policy_takes_the_calls_that_it_is_sure_of_and_the_run_says_who_acted(play):
    decisions, asked, run = play()
    assert (decisions, asked) == (["taken", "taken", "unusable"], 1)
    assert [(turn.step.policy, [call.result for call in turn.calls]) for turn in turns(run)] == [
        ("v1", ["Déjà paid by C19"]),
        ("v1", ["ok"]),
        (None, []),
    ]


@pytest.mark.parametrize(("shadow", "rounds"), [(False, 1), (True, 3)])
def test_analysis_counts_only_the_agents_own_model(play, shadow, rounds):
    def policy(messages):
        usage = {"input_tokens": 100, "output_tokens": 1, "total_tokens": 101}
        return sure(planned(messages).model_copy(update={"usage_metadata": usage}))

    found = analyze([play(policy, shadow=shadow)[2]])
    assert (found["rounds"], found["rounds_saved"], found["tokens"]["input"]) == (rounds, int(shadow), None)


@pytest.mark.parametrize(
    ("options", "decision"),
    [
        ({"policy": lambda messages: sure(planned(messages), 0.5)}, "unsure"),
        ({"policy": lambda messages: sure(planned(messages), math.nan)}, "unsure"),
        ({"rule": {"threshold": None}}, "closed"),
        ({"rule": {"novelty": 0.1}}, "unfamiliar"),
        ({"rule": {"reserved": ["*"]}}, "reserved"),
        ({"reserved": ["find", "ref*"]}, "reserved"),
        ({"policy": lambda messages: sure(calls(("erase", "A1")))}, "unusable"),
        ({"policy": lambda messages: sure(calls(("find", 1)))}, "unusable"),
        ({"policy": lambda messages: 1 / 0}, "failed"),
        ({"policy": planned}, "failed"),
    ],
)
def test_every_other_turn_goes_to_the_agents_model(play, options, decision):
    decisions, asked, _ = play(**options)
    assert (decisions[:2], asked) == ([decision] * 2, 3)


def test_a_reserved_tool_is_left_and_the_others_are_taken(play, caplog):
    assert play(reserved=["refund", "refnud"])[:2] == (["taken", "reserved", "unusable"], 2)
    assert [record.args[0] for record in caplog.records] == ["refnud"]


def test_new_words_hand_a_turn_over_and_new_ids_do_not(play):
    known = words_of([{"role": "user", "content": "Help with Z9."}])
    assert play(rule={"words": known, "novelty": 0.0})[0] == ["taken", "unfamiliar", "unfamiliar"]


def test_in_shadow_the_policy_only_records_what_it_would_have_done(play):
    decisions, asked, run = play(lambda messages: sure(calls(PLAN[0])), shadow=True)
    assert (decisions, asked) == (["taken"] * 3, 3)
    shadows = [step for step in run.steps if "gate" in step.meta]
    assert [(step.committed, step.meta["gate"]["agreed"]) for step in shadows] == [
        (False, True),
        (False, False),
        (False, False),
    ]
    assert {step.output["tool_calls"][0]["function"]["name"] for step in shadows} == {"find"}


def test_a_policy_that_hangs_is_not_waited_for(play):
    stuck = threading.Event()
    try:
        assert play(lambda messages: stuck.wait(), timeout=0.01)[:2] == (["slow"] * 3, 3)
    finally:
        stuck.set()


@pytest.mark.parametrize(
    ("order", "expected"), [(1, (["taken", "unusable"], 1)), (-1, (["unusable"] * 3, 3))]
)
def test_a_chunk_from_the_policy_is_taken_only_if_chunk_middleware_will_see_it(play, caplog, order, expected):
    def policy(messages):
        return sure(calls(*PLAN) if len(messages) == 1 else AIMessage("?"))

    assert play(policy, stack=lambda gate: [ChunkMiddleware(), gate][::order])[:2] == expected
    assert caplog.text.count("List the gate last") == (order == -1)


class Outcome(BaseModel):
    refunded: bool


@pytest.mark.parametrize(
    ("form", "native"), [(Outcome, False), (ToolStrategy(Outcome), True), (Outcome, True)]
)
def test_with_structured_output_the_policy_sees_the_logged_tools_and_leaves_the_answer(
    tmp_path, form, native
):
    by_tool = not (native and form is Outcome)

    def reply(messages):
        if (message := planned(messages)).tool_calls:
            return sure(message)
        answer = {"name": "Outcome", "args": {"refunded": True}, "id": "1"}
        return sure(AIMessage("", tool_calls=[answer]) if by_tool else AIMessage('{"refunded": true}'))

    gate = GateMiddleware(gated(tmp_path / "adapter"), load=lambda folder: ScriptedModel(replies=reply))
    big = ScriptedModel(replies=reply, profile={"structured_output": native})
    agent = create_agent(big, TOOLS, response_format=form, middleware=[gate])
    with Recorder(tmp_path / "runs.db") as recorder:
        state = agent.invoke(REQUEST, {"callbacks": [recorder]})
    with Store(tmp_path / "runs.db") as store:
        first, _, last = turns(next(store.runs()))
    assert (first.step.policy, last.step.policy) == ("v1", None)
    assert first.tools == last.tools and len(first.tools) == len(TOOLS) + by_tool
    assert state["structured_response"] == Outcome(refunded=True)


def test_the_policys_replies_bear_the_agents_name(tmp_path):
    gate = GateMiddleware(
        gated(tmp_path), load=lambda folder: ScriptedModel(replies=lambda m: sure(planned(m)))
    )
    desk = create_agent(ScriptedModel(replies=planned), TOOLS, middleware=[gate], name="desk")

    def delegate() -> str:
        """Ask the desk."""
        return " ".join(str(m.name) for m in desk.invoke(REQUEST)["messages"] if m.type == "ai")

    replies = [AIMessage("", tool_calls=[{"name": "delegate", "args": {}, "id": "1"}]), "Done."]
    boss = create_agent(ScriptedModel(replies=replies), [delegate], name="boss")
    assert boss.invoke(REQUEST)["messages"][2].text == delegate() == "desk desk desk"


@pytest.mark.parametrize("timeout", [None, 0, math.inf, math.nan])
def test_a_timeout_that_cannot_be_waited_for_is_refused(tmp_path, timeout):
    with pytest.raises(AgentmwError, match="finite number of seconds"):
        GateMiddleware(gated(tmp_path), timeout=timeout)


def test_the_policys_words_never_reach_the_stream(tmp_path):
    small = ScriptedModel(replies=lambda messages: sure(AIMessage("I would guess.")))
    gate = GateMiddleware(gated(tmp_path), load=lambda folder: small)
    agent = create_agent(ScriptedModel(replies=["Done."]), TOOLS, middleware=[gate])
    assert [message.text for message, _ in agent.stream(REQUEST, stream_mode="messages")] == ["Done."]


def rewrite(text):
    return lambda folder: (folder / "gate.json").write_text(text)


@pytest.mark.parametrize(
    ("harm", "cause", "decision"),
    [
        (shutil.rmtree, "no policy or release in use", "closed"),
        (lambda folder: (folder / "gate.json").unlink(), "not a calibrated adapter", "unavailable"),
        (lambda folder: adapter(folder, "retrained"), "other weights", "unavailable"),
        (rewrite(json.dumps({"format": 2})), "newer agentmw", "unavailable"),
        (rewrite("[1"), "damaged", "unavailable"),
        (rewrite("[]"), "damaged", "unavailable"),
        (lambda folder: (folder / "huge").touch(), "MemoryError", "unavailable"),
    ],
)
def test_a_gate_that_cannot_load_says_why_once_and_hands_over_until_it_can(
    tmp_path, caplog, harm, cause, decision
):
    def load(folder):
        if Path(folder, "huge").exists():
            raise MemoryError
        return ScriptedModel(replies=lambda messages: sure(AIMessage("I would guess.")))

    def decided():
        reply = agent.invoke(REQUEST)["messages"][-1]
        return reply.text, reply.response_metadata["gate"]["decision"]

    harm(folder := gated(tmp_path / "small"))
    gate = GateMiddleware(folder, load=load)
    agent = create_agent(ScriptedModel(replies=lambda messages: "Done."), TOOLS, middleware=[gate])
    assert decided() == decided() == ("Done.", decision)
    assert len(caplog.messages) == 1 and cause in caplog.text
    (gated(folder) / "huge").unlink(missing_ok=True)
    assert decided() == ("Done.", "unusable")
