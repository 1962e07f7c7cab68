import json
import math
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from agentmw import AgentmwError, Recorder
from agentmw.gate.proposal import ask
from agentmw.messages import plain_messages, plain_tools
from agentmw.models.served.wire import ChatCompletion, Completion
from agentmw.runs import Store
from tests.models.served.server import MODEL, logprobs_after, template_of, tokenizer

HI = [HumanMessage("Hi")]


def find_order(order: int) -> str:
    """Look up an order."""
    return "late"


def prompt_of(messages, tools=()):
    return template_of(tokenizer()).prompt(plain_messages(messages), plain_tools(tools))


def by_the_rule(prompt, texts):
    """The trie rule as stated, normalised at every token."""
    replies = [[*tokenizer().encode(text), 2] for text in texts]
    scores = []
    for reply in replies:
        total = -math.log(replies.count(reply))
        for i, token in enumerate(reply):
            if len(children := {other[i] for other in replies if other[:i] == reply[:i]}) > 1:
                values = logprobs_after(prompt + reply[:i])
                total += values[token] - math.log(sum(math.exp(values[child]) for child in children))
        scores.append(total)
    return scores


@cache
def words(count):
    found = [tokenizer().decode([token]) for token in range(300, 2000)]
    return [word for word in found if word.isalpha() and len(tokenizer().encode(word)) == 1][:count]


@pytest.mark.parametrize("kind", ["vllm", "llamacpp"])
@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.sampled_from([" the", " a", "1", "é"]), max_size=3).map("".join), min_size=1, max_size=6
    )
)
def test_scores_follow_the_trie_rule(serve, kind, texts):
    scores = serve(kind)[1].score(HI, texts)
    assert scores == pytest.approx(by_the_rule(prompt_of(HI), texts))
    assert (scores.method, scores.bounded) == ("exact", [])


async def test_forks_are_batched_after_one_request_fills_the_cache(serve):
    server, model = serve("vllm")
    calls = [
        AIMessage("", tool_calls=[{"name": "find_order", "args": {"order": n}, "id": "a"}])
        for n in (11, 12, 21, 22)
    ]
    await model.ascore(HI, calls, tools=[find_order])
    server.requests.clear()
    scores = await model.ascore(HI, calls, tools=[find_order])
    prompt = prompt_of(HI, [find_order])
    assert scores == pytest.approx(
        by_the_rule(prompt, [f"[find_order(order={n})]" for n in (11, 12, 21, 22)])
    )
    assert [len(request["prompt"]) for request in server.requests] == [1, 2]
    assert scores.cost.input_tokens == scores.cost.cached_tokens == len(prompt)
    # These skip the prefix cache: https://github.com/vllm-project/vllm/pull/17251
    assert not any(request.keys() & {"prompt_logprobs", "echo"} for request in server.requests)


def test_a_fork_wider_than_the_servers_limit_is_split(serve):
    """https://github.com/vllm-project/vllm/issues/5299"""
    server, model = serve("vllm")
    scores = model.score(HI, words(300))
    assert scores == pytest.approx(by_the_rule(prompt_of(HI), words(300)))
    assert [len(request["logprob_token_ids"]) for request in server.requests[-3:]] in (
        [128, 128, 44],
        [128, 44, 128],
    )


@pytest.mark.parametrize(("splits_characters", "widths"), [(False, [256]), (True, [256, 4096, 2**20])])
def test_a_token_outside_the_top_k_is_still_scored_exactly(serve, splits_characters, widths):
    """https://github.com/vllm-project/vllm/issues/29280"""
    server, model = serve("llamacpp")
    server.splits_characters = splits_characters
    scores = model.score(HI, ["a", " fridge"])
    assert (scores.method, scores) == ("exact", pytest.approx(by_the_rule(prompt_of(HI), ["a", " fridge"])))
    assert [request["logprobs"] for request in server.requests[-len(widths) :]] == widths


def test_a_token_beyond_a_capped_top_k_is_marked_and_never_invented(serve):
    _, model = serve("old-vllm")
    values = logprobs_after(prompt_of(HI))
    likely = tokenizer().decode([17 + int(values[17:].argmax())])
    scores = model.score(HI, [likely, " fridge"])
    assert (scores.method, scores.bounded) == ("bounded", [1])
    assert by_the_rule(prompt_of(HI), [likely, " fridge"])[1] < scores[1] < scores[0]
    with pytest.raises(AgentmwError, match=r"reports 20 likeliest tokens.*--max-logprobs"):
        model.score(HI, [" kitchen", " fridge"])


def test_a_server_that_changes_is_noticed(serve):
    server, model = serve("vllm")
    model.score(HI, ["a", "b"])
    server.kind = "old-vllm"
    with pytest.raises(AgentmwError, match="stopped honouring logprob_token_ids"):
        model.score(HI, ["a", "b"])


@pytest.mark.parametrize("kind", ["vllm", "llamacpp"])
def test_the_recorder_gets_the_ids_that_the_server_sampled(serve, kind, tmp_path):
    """Text does not always tokenise back to them: https://github.com/vllm-project/vllm/pull/22587"""
    server, model = serve(kind)
    server.says, server.says_ids = "the", tokenizer().convert_tokens_to_ids(list("the"))
    with Recorder(tmp_path / "runs.db") as recorder:
        state = create_agent(model, [find_order]).invoke({"messages": HI}, {"callbacks": [recorder]})
    with Store(tmp_path / "runs.db") as store:
        ((step,),) = [run.steps for run in store.runs()]
    assert step.tokens.reply == [*server.says_ids, 2] != [*tokenizer().encode("the"), 2]
    assert (step.tokens.prompt, step.tokens.logprobs) == (prompt_of(HI, [find_order]), [-0.5] * 4)
    assert state["messages"][-1].response_metadata == {
        "model_name": MODEL,
        "policy": None,
        "finish_reason": "stop",
    }


@pytest.mark.parametrize(("kind", "scoring"), [("llamacpp", None), ("vllm", None), ("vllm", "labels")])
def test_ids_that_do_not_cover_the_reply_are_withheld(serve, kind, scoring):
    """https://github.com/microsoft/agent-lightning/issues/326"""
    server, model = serve(kind, scoring=scoring)
    assert model.generate([HI]).generations[0][0].tokens.reply
    server.loses_tokens = 1
    made = model.generate([HI]).generations[0][0]
    assert (made.text, made.tokens.reply) == ("Hello there", None)
    assert [chunk.text for chunk in model.stream(HI)] == ["Hello there"]
    assert not any(request.get("stream") for request in server.requests)


def test_a_forced_call_is_opened_for_the_model_and_a_cut_one_is_invalid(serve):
    class Order(BaseModel):
        """An order."""

        number: int

    server, model = serve("vllm")
    server.says = "(number=71)]"
    assert model.with_structured_output(Order).invoke(HI) == Order(number=71)
    assert tokenizer().decode(server.requests[-1]["prompt"]).endswith("assistant\n[Order")
    cut = model.bind_tools([Order], tool_choice="any").invoke(HI, max_tokens=4)
    assert (cut.tool_calls, len(cut.invalid_tool_calls), cut.response_metadata["finish_reason"]) == (
        [],
        1,
        "length",
    )


def test_without_tools_a_call_is_read_only_on_request(serve):
    server, model = serve("vllm")
    server.says = "[find_order(order=7)]"
    assert model.invoke(HI).text == server.says
    reply, *_ = ask(model, plain_messages(HI), [])
    assert [call["function"] for call in reply["tool_calls"]] == [
        {"name": "find_order", "arguments": {"order": 7}}
    ]
    assert "tool_choice" not in server.requests[-1]


def test_an_adapter_takes_its_tokenizer_and_context_from_its_base(serve):
    server, model = serve("vllm", "tuned", max_tokens=5000)
    server.models = [
        {"id": "tuned", "root": "/far", "parent": "base"},
        {"id": "base", "root": MODEL, "max_model_len": 2048},
    ]
    assert model.invoke(HI).content == "Hello there"
    assert server.requests[-1]["max_tokens"] == 2048 - len(prompt_of(HI))
    with pytest.raises(AgentmwError, match="maximum context length is 2048"):
        model.invoke("word " * 3000)


def test_an_adapters_folder_gives_the_policy_version(serve, tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": MODEL}))
    (tmp_path / "agentmw.json").write_text(json.dumps({"version": "v7"}))
    assert serve("vllm", tokenizer=tmp_path)[1].invoke(HI).response_metadata["policy"] == "v7"


def test_another_models_tokenizer_is_refused(serve):
    server, model = serve("vllm", tokenizer=MODEL)
    server.says_ids = tokenizer().encode("Something else")
    with pytest.raises(AgentmwError, match=r"is not that of the model.*the server reads 'Hello there'"):
        model.score(HI, ["a", "b"])


def test_without_a_tokenizer_labels_are_used_and_the_user_is_told(serve, caplog):
    server, model = serve("llamacpp", "my model.gguf")
    server.models = [{"id": "my model.gguf"}]
    assert model.score(HI, ["a", "b"]).method == "labels"
    assert "need the model's tokenizer, which `tokenizer` can name" in caplog.text


def test_exact_scores_need_no_torch(serve):
    server, _ = serve("vllm")
    code = (
        "import sys; sys.modules['torch'] = None; from agentmw.cli.options import load_model;"
        f"print(load_model('{MODEL}@{server.url}', seed=1).score(['Hi'], ['a', 'b']).method)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "exact\n"


def test_replies_recorded_from_real_servers_are_read(shared_data):
    def first(name, shape):
        return shape.model_validate(
            json.loads((shared_data / f"wire/{name}.json").read_text())["response"]
        ).choices[0]

    assert list(first("vllm_logprob_token_ids", Completion).first_by_id()) == [49, 50, 51]
    assert list(first("llamacpp_logprob_token_ids", Completion).first_by_id()) == [49]
    assert first("vllm_completion_cold", Completion).first_by_id() == {}
    for name in ("vllm_chat_logprob_token_ids", "llamacpp_chat_top20"):
        assert first(name, ChatCompletion).sampled(1) == ([49], [pytest.approx(-1.176, abs=0.005)])
    counts = [len(first(f"{s}_chat_top20", ChatCompletion).first_by_text()) for s in ("vllm", "transformers")]
    assert counts == [20, 0]
