"""The dry run, the choice of layers, QLoRA and merging."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from agentmw import AgentmwError
from agentmw.cli.app import app
from agentmw.models.folders import read_record
from agentmw.models.weights import load_weights
from agentmw.train import Settings, merge_adapter, train_appo, train_space
from agentmw.train.engine import trainable
from agentmw.train.engine.learner import Learner
from agentmw.train.imitation import imitation_terms
from agentmw.train.lineage import Lineage
from tests.models.test_lora import save_adapter
from tests.tiny import tiny_model
from tests.train.jobs import make_runs, run, stop_at

RELEASED = Path(__file__).parents[1] / "released" / "stored"
BASE, CPU = str(RELEASED / "base"), torch.device("cpu")
SETTINGS = Settings(rank=2, batch_size=3, learning_rate=0.02, precision="fp32", pass_tokens=64)
TOKENS = torch.tensor([[3, 4, 5, 6]])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    (copy := tmp_path_factory.mktemp("logs") / "runs.db").write_bytes((RELEASED / "logs.sqlite").read_bytes())
    return copy


@pytest.fixture(scope="module")
def adapter(store):
    train_space(store, BASE, out := store.with_name("adapter"), hold_out=0.3, settings=SETTINGS)
    return out


@pytest.mark.parametrize("trainer", [train_space, train_appo])
def test_a_dry_run_counts_what_the_job_then_computes_and_writes_nothing(
    store, tmp_path, trainer, monkeypatch, caplog
):
    options = {"hold_out": 0.3, "settings": SETTINGS}
    planned = trainer(store, BASE, tmp_path / "out", dry_run=True, **options)
    assert not list(tmp_path.iterdir()) and 0 < planned["memory_gib"] < planned["device_memory_gib"]

    update, tokens = Learner.update, []

    def counted(*given):
        tokens.append((metrics := update(*given))["tokens"])
        return metrics

    monkeypatch.setattr(Learner, "update", counted)
    with caplog.at_level(logging.INFO, "agentmw.train"):
        done = trainer(store, BASE, tmp_path / "out", **options)
    assert (planned["tokens"], planned["steps"], planned["runs"]) == (
        sum(tokens),
        done["steps"],
        done["runs"],
    )
    stages = [message.split()[0] for message in caplog.messages]
    assert stages[:6] == ["Preparing", "Reading", "Loading", "Tokenising", "Training", "Step"]


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        (["q_proj", "v_proj"], {"0.q_proj", "0.v_proj", "1.q_proj", "1.v_proj"}),
        ("layers.1.mlp", {"1.gate_proj", "1.up_proj", "1.down_proj"}),
    ],
)
def test_only_the_chosen_layers_are_adapted(targets, expected, tmp_path):
    Learner(tiny_model(), Settings(target_modules=targets), 1).export(tmp_path)
    paths = [name.split(".") for name in load_file(tmp_path / "adapter_model.safetensors")]
    assert {f"{path[4]}.{path[6]}" for path in paths} == expected


@pytest.mark.parametrize("target", ["proj", "q_proj,v_proj", "lm_head"])
def test_a_layer_that_is_not_there_is_refused_with_those_that_are(target):
    with pytest.raises(AgentmwError, match=f"names '{target}'.*: q_proj, k_proj"):
        trainable.load_base(BASE, Settings(target_modules=["k_proj", target]))


@pytest.mark.parametrize("options", [{"full_weights": True}, {"fsdp": True}])
def test_qlora_refuses_what_it_cannot_go_with(options):
    with pytest.raises(AgentmwError, match=f"`qlora`.*`{next(iter(options))}`"):
        Settings(qlora=True, **options)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """NF4 works in blocks of 64."""
    pytest.importorskip("bitsandbytes")
    folder = tmp_path_factory.mktemp("wide")
    tiny_model(hidden_size=64, intermediate_size=128, initializer_range=0.05).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("recompute", [False, True])
def test_qlora_has_the_gradients_of_lora_over_the_rounded_weights(wide, recompute):
    from bitsandbytes.functional import dequantize_4bit

    settings = replace(SETTINGS, qlora=True, gradient_checkpointing=recompute, pass_tokens=16)
    small, rounded = trainable.load_base(wide, settings), load_weights(wide, CPU)
    packed = {name: weight for name, weight in small.named_parameters() if weight.dtype == torch.uint8}
    assert len(packed) == 14
    for name, weight in packed.items():
        assert 2 * weight.numel() == rounded.get_parameter(name).numel()
        rounded.get_parameter(name).data = dequantize_4bit(weight.data, weight.quant_state)
    terms = imitation_terms([example for turns in make_runs() for example in turns], 1)
    ours, plain = Learner(small, settings, 2), Learner(rounded, replace(settings, qlora=False), 2)
    assert all(
        layer.training for layer in small.modules() if type(layer).__module__.startswith("bitsandbytes")
    )
    for _ in range(2):
        assert ours.update(terms) == pytest.approx(plain.update(terms), rel=1e-3)


def test_a_qlora_job_resumes_exactly_and_its_adapter_works_on_the_whole_model(wide, tmp_path):
    def job(name, *hook):
        options = {"qlora": True, "precision": "bf16", "learning_rate": 0.02}
        model = trainable.load_base(wide, Settings(**options))
        return run(tmp_path / name, *hook, model=model, base=wide, **options)

    with pytest.raises(KeyboardInterrupt):
        job("out", stop_at(3))
    assert job("out").version == job("whole").version
    examples = [example for turns in make_runs() for example in turns]
    before, after = (
        sum(each.logprobs.sum() for each in Learner(load_weights(name, CPU), SETTINGS, 0).measure(examples))
        for name in (wide, str(tmp_path / "out"))
    )
    assert after > before + 1


def test_a_merged_folder_is_a_plain_model_that_answers_as_the_adapter_does(adapter, tmp_path):
    out = tmp_path / "merged"
    shown = CliRunner().invoke(app, f"merge {adapter} --out {out} --json", catch_exceptions=False)
    assert list(tmp_path.iterdir()) == [out] and not (out / "adapter_config.json").exists()
    merged = AutoModelForCausalLM.from_pretrained(out)
    assert merged.dtype == torch.float16
    exact, before = (load_weights(name, CPU)(TOKENS).logits for name in (str(adapter), BASE))
    assert (merged.float()(TOKENS).logits - exact).norm() < 0.02 * (exact - before).norm()
    assert AutoTokenizer.from_pretrained(out).chat_template == (adapter / "chat_template.jinja").read_text()

    record = read_record(str(out))
    assert json.loads(shown.stdout)["version"] == record["version"] != record["merged_from"]
    assert Lineage.of(str(out)) == Lineage.of(str(adapter)) and (out / "skills.json").exists()


def test_a_stack_is_merged_whole_with_the_files_that_converters_need(tmp_path):
    tiny_model().save_pretrained(base := tmp_path / "base")
    (base / "tokenizer.model").write_text("pieces")
    first = save_adapter(str(base), tmp_path / "first", 0.3)
    second = save_adapter(first, tmp_path / "second", 0.3)
    AutoTokenizer.from_pretrained(BASE).save_pretrained(second)
    assert merge_adapter(second, tmp_path / "out", dtype="float32")["base_model"] == str(base)
    logits = [load_weights(str(name), CPU)(TOKENS).logits for name in (second, tmp_path / "out")]
    torch.testing.assert_close(*logits)
    assert (tmp_path / "out/tokenizer.model").read_text() == "pieces"


def test_a_merge_that_cannot_be_made_leaves_nothing(adapter, tmp_path):
    with pytest.raises(AgentmwError, match="not an adapter's folder"):
        merge_adapter(BASE, tmp_path / "out")
    with pytest.raises(AgentmwError, match="already exists"):
        merge_adapter(adapter, adapter)
    with pytest.raises(AgentmwError, match="not finite in float16"):
        merge_adapter(save_adapter(BASE, tmp_path / "huge", 1e7), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["huge"]
