import subprocess
import sys

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage
from transformers import AutoModelForCausalLM, AutoTokenizer

from agentmw import AgentmwError
from agentmw.models import LocalModel
from agentmw.models.weights import pick_device
from tests.tiny import plain_scores

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
words = st.sampled_from(["Paris", " is", "Par", "東京", "é", "🙂", '{"a":', " "])


def find_order(order: int) -> str:
    """Look up an order."""
    return "late"


@pytest.fixture(scope="module")
def reference(smol):
    model = AutoModelForCausalLM.from_pretrained(smol.model, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(smol.model)


@settings(max_examples=3)
@example("Hi", ["Paris", "Paris is", "Paris", "東京", "東北", ""])
@given(words, st.lists(st.lists(words, max_size=3).map("".join), min_size=2, max_size=3))
def test_scores_match_the_trie_rule_on_plain_forward_passes(smol, reference, question, candidates):
    model, tokenizer = reference
    messages = [{"role": "system", "content": "Answer."}, {"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    replies = [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in candidates]
    assert smol.score(messages, candidates) == pytest.approx(plain_scores(model, prompt, replies), abs=1e-3)


async def test_any_form_of_messages_scores_alike_and_reuses_the_prompt(smol):
    scores = smol.score(QUESTION, ["Paris", "London"])
    again = await smol.ascore([HumanMessage(QUESTION[0]["content"])], [AIMessage("Paris"), "London"])
    assert scores[0] > scores[1]
    assert again == pytest.approx(scores, abs=1e-4)
    assert (again.method, again.cost.cached_tokens) == ("exact", again.cost.input_tokens)


def test_tool_calls_are_scored_in_the_models_own_syntax(smol):
    calls = [
        AIMessage("", tool_calls=[{"name": "find_order", "args": {"order": n}, "id": "a"}]) for n in (3, 7)
    ]
    scores = smol.score(["Find order 7."], calls, tools=[find_order])
    texts = ["[find_order(order=3)]", "[find_order(order=7)]"]
    assert scores == pytest.approx(smol.score(["Find order 7."], texts, tools=[find_order]), abs=1e-4)
    assert scores[1] > scores[0]


def test_a_reply_has_usage_and_keeps_token_ids_off_the_message(smol):
    generation = smol.generate([[HumanMessage(QUESTION[0]["content"])]]).generations[0][0]
    message, tokens = generation.message, generation.tokens
    assert message.content == "The capital of France is Paris."
    assert len(tokens.reply) == len(tokens.logprobs) == message.usage_metadata["output_tokens"]
    assert len(tokens.prompt) == message.usage_metadata["input_tokens"]
    assert message.response_metadata == {"model_name": smol.model, "policy": None, "finish_reason": "stop"}


def test_stop_words_and_token_limits_end_a_reply(smol):
    assert smol.invoke(QUESTION, stop=[" France"]).content == "The capital of"
    cut = smol.invoke(QUESTION, max_tokens=2)
    assert (cut.content, cut.response_metadata["finish_reason"]) == ("The capital", "length")


def test_the_real_model_calls_a_tool(smol):
    shown = AIMessage("", tool_calls=[{"name": "find_order", "args": {"order": 3}, "id": "a"}])
    model = smol.bind_tools([find_order], tool_choice="any")
    (call,) = model.invoke(["Find order 3.", shown, "Find order 7."]).tool_calls
    assert (call["name"], call["args"]) == ("find_order", {"order": 7})


def test_a_seed_makes_sampling_repeatable(tiny_folder):
    def sample(seed):
        return LocalModel(tiny_folder, temperature=1, seed=seed, max_tokens=5).invoke("Hi").content

    assert sample(1) == sample(1) != sample(2)


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    return LocalModel(tiny_folder, max_tokens=5)


def test_a_call_takes_options_as_a_served_one_does(tiny, caplog):
    plain = tiny.invoke("Hi").content
    assert tiny.invoke("Hi", temperature=None, seed=None, stop=plain[::-1]).content == plain
    first, again, other = (tiny.invoke("Hi", temperature=1, seed=seed).content for seed in (0, 0, 1))
    assert first == again != other
    with pytest.raises(AgentmwError, match="max_tokens"):
        tiny.invoke("Hi", max_tokens=-1)
    assert "ignores" not in caplog.text
    tiny.invoke("Hi", thinking=True)
    assert "ignores thinking" in caplog.text


def test_tokens_are_counted_with_the_models_own_tokenizer(tiny, tiny_folder):
    text = "Order 12345 is late."
    assert tiny.get_num_tokens(text) == len(AutoTokenizer.from_pretrained(tiny_folder).tokenize(text))


def test_precisions_do_not_share_cached_replies(tiny):
    cache = InMemoryCache()
    for precision in ("full", "fast", "full"):
        tiny.model_copy(update={"precision": precision, "cache": cache}).invoke("Hi")
    assert len(cache._cache) == 2


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_a_caller_in_inference_mode_does_not_spoil_later_calls(tiny_folder, tiny, precision):
    with torch.inference_mode():
        model = LocalModel(tiny_folder, precision=precision)
        model.score(["Hi"], ["yes", "no"])
    asked = (QUESTION, ["yes", "no"])
    assert model.score(*asked) == pytest.approx(tiny.score(*asked), abs=0.1)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_is_picked(monkeypatch, cuda, mps, expected):
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch, "empty", lambda size, device: asked.append(device) or torch.zeros(0))
    pick_device()
    assert asked == [expected]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda smol: LocalModel("not a/model name"),
            "Cannot load the model 'not a/model name'.*Give the name",
        ),
        (lambda smol: LocalModel(smol.model, device="abacus"), "'abacus' cannot be used"),
        (lambda smol: LocalModel(smol.model, max_new_tokens=3), "no option 'max_new_tokens'"),
        (lambda smol: smol.score(QUESTION, []), "one or more candidates"),
        (lambda smol: smol.score(QUESTION, "Paris"), "a list"),
        (lambda smol: smol.score(["word " * 9000], ["a", "b"]), "context of 8192 tokens"),
        (lambda smol: smol.invoke("word " * 9000), "context of 8192 tokens"),
        (
            lambda smol: smol.bind_tools([find_order], tool_choice="other").invoke("Hi"),
            "not one of the tools",
        ),
    ],
)
def test_a_mistake_is_named(smol, mistake, message):
    with pytest.raises(AgentmwError, match=message):
        mistake(smol)


def test_a_missing_extra_names_the_install_command():
    code = "import sys; sys.modules['peft'] = None; from agentmw.models import LocalModel; LocalModel('any')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "LocalModel needs the 'local' extra (not installed: peft). Run `pip install" in result.stderr
