"""What the trainers make of a logged turn, in the cases that have gone wrong in other trainers."""

import json
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from pydantic import BaseModel
from transformers import AutoModelForCausalLM

from agentmw import AgentmwError, Recorder
from agentmw.logs import import_logs
from agentmw.messages import plain_messages, plain_tools
from agentmw.models import ScriptedModel
from agentmw.models.text.template import Template
from agentmw.models.weights import load_tokenizer
from agentmw.runs import Store
from agentmw.train import train_appo, train_space
from agentmw.train.appo import logged as appo
from agentmw.train.appo.forks import with_forks
from agentmw.train.dataset import read_dataset
from agentmw.train.examples import tokenize
from agentmw.train.selection import select
from agentmw.train.space import logged as space
from tests.train.logs import TOOLS, calls, record

FORGETFUL = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture(scope="module")
def template(tiny_folder):
    return Template(load_tokenizer(tiny_folder))


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["space", "appo"])
def examples(request, store):
    """What a trainer would learn from the store's one run, with no turns merged."""

    def of(template):
        if request.param == "appo":
            with Store(store) as opened:
                logs = with_forks(read_dataset(opened, imitate_all=True).train)
            (run,) = appo.prepare(logs, template, None, ratios=False).runs
            return list(run.trajectory.examples)
        with Store(store) as opened:
            (turns,) = select(opened, None, imitate_all=True).runs
        return space.prepare([[[turn] for turn in turns]], [1.0], template, False, None).runs[0]

    return of


def shown(model, template):
    return [template.prompt(plain_messages(prompt), plain_tools(TOOLS)) for prompt in model.prompts]


def extends(later, earlier):
    return later.prompt[: len(earlier)] == earlier.prompt + earlier.reply


class Ticket(BaseModel):
    order: str


@pytest.mark.parametrize(
    ("strategy", "reply", "written"),
    [
        (ToolStrategy, calls(("Ticket", "A1")), '[Ticket(order="A1")]'),
        (ProviderStrategy, AIMessage('{"order": "A1"}'), '{"order": "A1"}'),
    ],
    ids=["as a call", "as JSON"],
)
def test_a_structured_answer_is_recorded_and_taught(store, template, examples, strategy, reply, written):
    """https://github.com/microsoft/agent-lightning/issues/308"""
    agent = create_agent(ScriptedModel(replies=[reply]), response_format=strategy(Ticket))
    with Recorder(store) as recorder:
        state = agent.invoke({"messages": ["Help with A1."]}, {"callbacks": [recorder]})
    assert state["structured_response"] == Ticket(order="A1")
    assert [template.decode(example.reply) for example in examples(template)] == [f"{written}<|im_end|>"]


@pytest.mark.parametrize("train", [train_space, train_appo])
def test_a_store_that_yields_no_example_is_refused(store, tiny_folder, tmp_path, train):
    """https://github.com/microsoft/agent-lightning/issues/308"""
    picture = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    with Recorder(store) as recorder:
        ScriptedModel(replies=["A cat."]).invoke([("user", picture)], {"callbacks": [recorder]})
    with pytest.raises(AgentmwError, match=r"can be trained on \(.*1 x .*reads only text"):
        train(store, tiny_folder, tmp_path / "adapter", imitate_all=True)
    assert not (tmp_path / "adapter").exists()


def test_reasoning_that_the_template_later_removes_is_taught_in_its_own_turn(store, tiny_folder, examples):
    """https://github.com/verl-project/verl/issues/6854"""
    tokenizer = load_tokenizer(tiny_folder)
    tokenizer.chat_template = FORGETFUL
    template = Template(tokenizer)
    look = calls(("find", "A1")).model_copy(update={"content": "<think>Who paid?</think>"})
    model = ScriptedModel(replies=[look, "<think>All is well.</think>Done."])
    record(store, "A1", [], model=model)

    first, second = examples(template)
    assert [first.prompt, second.prompt] == shown(model, template)
    assert "Who paid?" in template.decode(first.reply) and "All is well." in template.decode(second.reply)
    assert "Who paid?" not in template.decode(second.prompt)


def test_every_turn_is_taught_though_its_prompt_does_not_extend_the_last(store, template, examples):
    """https://github.com/rllm-org/rllm/issues/352"""

    @wrap_model_call
    def latest_only(request, handler):
        question, *rest = request.messages
        return handler(request.override(messages=[question, *rest[-2:]]))

    model = ScriptedModel(replies=[calls(("find", "A1")), calls(("refund", "A1")), "Done."])
    record(store, "A1", [], model=model, middleware=[latest_only])

    taught = examples(template)
    assert [extends(later, earlier) for earlier, later in pairwise(taught)] == [True, False]
    assert [example.prompt for example in taught] == shown(model, template)
    replies = [template.decode(example.reply[:-1]) for example in taught]
    assert replies == ['[find(order="A1")]', '[refund(order="A1")]', "Done."]


def test_imported_log_probabilities_never_become_ratios_of_one(store, tiny_folder, tmp_path):
    """https://github.com/OpenPipe/ART/pull/467"""

    def logged(text, reward):
        logprobs = {"content": [{"token": text, "logprob": -0.7}]}
        response = {"choices": [{"message": {"role": "assistant", "content": text}, "logprobs": logprobs}]}
        question = [{"role": "user", "content": "Refund?"}]
        return json.dumps({"messages": question, "response": response, "task_id": "t", "reward": reward})

    (tmp_path / "chat.jsonl").write_text(f"{logged('Yes', 1)}\n{logged('No', 0)}\n")
    import_logs([tmp_path / "chat.jsonl"], store)
    with pytest.raises(AgentmwError, match=f"2 x {appo.NO_LOGPROBS}.*weighted imitation"):
        train_appo(store, tiny_folder, tmp_path / "adapter", ratios=True)


def test_only_replies_have_a_loss_though_the_template_marks_none(store, template, tiny_folder, tmp_path):
    """https://github.com/huggingface/trl/issues/4879"""
    assert "endgeneration" not in template.tokenizer.chat_template
    model = ScriptedModel(replies=[calls(("find", "A1")), "Done."])
    record(store, "A1", [], model=model, reward=1)
    summary = train_space(store, tiny_folder, tmp_path / "adapter")

    # A new adapter changes nothing, so the first step's loss is the base model's.
    plain, losses = AutoModelForCausalLM.from_pretrained(tiny_folder), []
    for prompt, text in zip(shown(model, template), ['[find(order="A1")]', "Done."], strict=True):
        reply = template.tokenizer.encode(f"{text}<|im_end|>")
        labels = torch.tensor([[-100] * len(prompt) + reply])
        losses += [plain(torch.tensor([prompt + reply]), labels=labels).loss.item()] * len(reply)
    assert summary["first_loss"] == pytest.approx(sum(losses) / len(losses), abs=1e-4)


def test_a_reply_that_would_fuse_with_its_prompt_leaves_the_boundary_in_place(store, template, examples):
    """https://github.com/huggingface/trl/issues/5213"""
    model = ScriptedModel(replies=["\n\nDone."])
    record(store, "A1", [], model=model)
    (prompt,) = shown(model, template)
    assert template.tokenizer.encode(template.decode(prompt) + "\n\nDone.")[: len(prompt)] != prompt

    (example,) = examples(template)
    assert (example.prompt, template.decode(example.reply)) == (prompt, "\n\nDone.<|im_end|>")


DONE = {"role": "assistant", "content": "Done."}


def test_what_cannot_fit_is_not_tokenised(template, monkeypatch):
    encode, sizes = template.tokenizer.encode, []
    monkeypatch.setattr(
        template.tokenizer,
        "encode",
        lambda text, **options: sizes.append(len(text)) or encode(text, **options),
    )
    prompt = [{"role": "user", "content": "word " * 200_000}]
    for turn in range(10):
        with pytest.raises(AgentmwError, match="context of 1000 tokens"):
            tokenize(prompt + [DONE, {"role": "user", "content": "And?"}] * turn, [], DONE, template, 1000)
    assert sum(sizes) < 20_000


@given(st.lists(st.sampled_from([" " * 300, "=" * 200, " internationalization", "東京", "<|im_end|>", "a"])))
def test_a_turn_that_just_fits_is_kept(template, words):
    prompt = [{"role": "user", "content": "".join(words * 5)}]
    whole = tokenize(prompt, [], DONE, template, None)
    assert tokenize(prompt, [], DONE, template, len(whole)) == whole
    with pytest.raises(AgentmwError, match="longer than"):
        tokenize(prompt, [], DONE, template, len(whole) - 1)
