"""What ServedModel needs from a real server. Each must serve SmolLM2-135M-Instruct under its hub name.

AGENTMW_LLAMACPP_URL, AGENTMW_VLLM_URL and AGENTMW_TRANSFORMERS_URL give the addresses.
"""

import asyncio
import math
import os
import uuid
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from agentmw import AgentmwError, Recorder
from agentmw.models import LocalModel, ServedModel
from agentmw.runs import Store

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [HumanMessage("What is the capital of France?")]


def address(server):
    variable = f"AGENTMW_{server.upper()}_URL"
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def find_order(order: int) -> str:
    """Look up an order."""
    return "late"


def refund(order: int) -> str:
    """Refund an order."""
    return "refunded"


def call(name, order):
    return AIMessage("", tool_calls=[{"name": name, "args": {"order": order}, "id": f"{name}{order}"}])


TOOLS = [find_order, refund]
CALLS = [call(name, order) for name in ("find_order", "refund") for order in (3, 7, 71)]


@pytest.fixture(scope="module", params=["llamacpp", "vllm"])
def url(request):
    return address(request.param)


@pytest.fixture(scope="module")
def served(url):
    return ServedModel(MODEL, base_url=url, max_tokens=12)


@pytest.fixture(scope="module")
def local():
    return LocalModel(MODEL, device="cpu", max_tokens=12)


def test_scores_are_the_local_models_and_later_decisions_hit_the_cache(served, local):
    # The cache starts cold, and the prompt is long beside the block that vLLM rounds down to.
    rules = " ".join(f"Rule {n}: be brief." for n in range(36))
    messages = [
        SystemMessage(f"{uuid.uuid4().hex[:8]} {rules}"),
        HumanMessage("Refund order 7 if it is late."),
    ]
    costs = []
    for taken in (CALLS[1], CALLS[0], CALLS[4]):
        scores, expected = (
            served.score(messages, CALLS, tools=TOOLS),
            local.score(messages, CALLS, tools=TOOLS),
        )
        assert (scores.method, scores.cost.input_tokens) == ("exact", expected.cost.input_tokens)
        assert scores == pytest.approx(expected, abs=0.02)
        costs.append(scores.cost)
        messages += [taken, ToolMessage("late", tool_call_id=taken.tool_calls[0]["id"])]
    assert costs[0].cached_tokens < 10
    for before, now in pairwise(costs):
        assert now.cached_tokens >= 0.9 * before.input_tokens


@pytest.mark.parametrize(
    ("question", "candidates"),
    [
        ("What is the capital of France?", ["Paris", "Paris is", "Paris", "", "}/{", "東京", "東北"]),
        ("Repeat: 🙂🙂🙂🙂🙂🙂", ["🙂🙂🙂", "🙂🙂🙂🙂"]),
    ],
    ids=["rare tokens and prefixes", "forks where the model would split a character"],
)
def test_awkward_candidates_are_exact(served, local, question, candidates):
    scores = served.score([question], candidates)
    assert scores.method == "exact"
    assert scores == pytest.approx(local.score([question], candidates), abs=0.02)


def test_a_fork_wider_than_one_request_is_exact(served, local):
    tokenizer = local._template.tokenizer
    words = [word for word in map(tokenizer.decode, range(1000, 3000)) if word.isalpha()][:150]
    assert len({tokenizer.encode(word)[0] for word in words}) > 128
    assert served.score(QUESTION, words) == pytest.approx(local.score(QUESTION, words), abs=0.02)


async def test_concurrent_questions_get_their_own_answers(served, local):
    questions = [[f"What is {n} + 1?"] for n in range(4)]
    answers = await asyncio.gather(*(served.ascore(question, list("1234")) for question in questions))
    for question, scores in zip(questions, answers, strict=True):
        assert scores == pytest.approx(local.score(question, list("1234")), abs=0.02)


def test_the_recorder_gets_the_token_ids_that_the_local_model_gives(served, local, tmp_path):
    with Recorder(tmp_path / "runs.db") as recorder:
        create_agent(served).invoke({"messages": QUESTION}, {"callbacks": [recorder]})
    with Store(tmp_path / "runs.db") as store:
        ((step,),) = [run.steps for run in store.runs()]
    expected = local.generate([QUESTION]).generations[0][0]
    assert step.output["content"] == expected.text
    assert (step.tokens.prompt, step.tokens.reply) == (expected.tokens.prompt, expected.tokens.reply)
    assert step.tokens.logprobs == pytest.approx(expected.tokens.logprobs, abs=0.02)


def test_a_tool_is_called_without_a_tool_parser_on_the_server(served):
    model = served.bind_tools([find_order], tool_choice="any")
    (made,) = model.invoke(["Find order 3.", CALLS[0], "Find order 7."]).tool_calls
    assert (made["name"], made["args"]) == ("find_order", {"order": 7})


def test_token_ids_are_whole_or_absent_after_a_stop_word(served):
    made = served.generate([QUESTION], stop=[" of France"]).generations[0][0]
    assert made.text == "The capital"
    assert made.tokens.reply in (None, [504, 3575, 282, 4649])


def test_the_chat_endpoint_gives_label_scores_and_replies(url):
    model = ServedModel(MODEL, base_url=url, scoring="labels", rotations=2, max_tokens=3)
    scores, swapped = (model.score(QUESTION, pair) for pair in (["Rome", "Paris"], ["Paris", "Rome"]))
    assert scores.method == "labels"
    assert sum(map(math.exp, scores)) == pytest.approx(1)
    assert scores == pytest.approx(swapped[::-1], abs=0.02)
    assert model.score(["Find order 7."], CALLS[:2], tools=TOOLS).method == "labels"
    made = model.generate([QUESTION]).generations[0][0]
    assert (made.text, made.tokens.reply) == ("The capital of", [504, 3575, 282])


def test_a_prompt_past_the_context_is_refused(served):
    with pytest.raises(AgentmwError, match=r"answered 400.*context"):
        served.score(["word " * 9000], ["a", "b"])


def test_transformers_serve_replies_and_refuses_to_score():
    model = ServedModel(MODEL, base_url=address("transformers"), max_tokens=3)
    assert model.invoke(QUESTION).content == "The capital of"
    with pytest.raises(AgentmwError, match=r'no log-probabilities.*scoring="sampled"'):
        model.score(QUESTION, ["Paris", "Rome"])
