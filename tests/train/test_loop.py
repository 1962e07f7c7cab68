import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel

from agentmw import AgentmwError
from agentmw.models.weights import load_weights
from agentmw.train import Settings
from agentmw.train.engine import trainable
from tests.tiny import tiny_model
from tests.train.jobs import make_runs, run, stop_at


def timeless(rows):
    return [row | {"seconds": 0} for row in rows]


def logged(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "out"
    return out, run(out)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    out = tmp_path_factory.mktemp("stopped") / "out"
    with pytest.raises(KeyboardInterrupt):
        run(out, stop_at(3))
    return out


@pytest.mark.slow
def test_a_job_killed_inside_a_checkpoint_resumes_to_the_same_bits(uninterrupted, tmp_path):
    out, (_, expected) = tmp_path / "out", uninterrupted
    killed = subprocess.run([sys.executable, "-m", "tests.train.jobs", out], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    assert (not out.exists(), len(logged(tmp_path / "out.partial"))) == (True, 3)
    seen = []
    resumed = run(out, lambda *place: seen.append(place))
    assert seen[0] == ("step", 2)
    assert resumed.version == expected.version
    assert timeless(logged(out)) == timeless(resumed.metrics) == timeless(expected.metrics)
    assert list(tmp_path.iterdir()) == [out]


def test_full_weights_resume_to_the_same_bits_under_other_settings_for_memory(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "a", stop_at(5), full_weights=True)
    resumed = run(tmp_path / "a", full_weights=True, gradient_checkpointing=True, checkpoint_every=9)
    assert resumed.version == run(tmp_path / "b", full_weights=True, checkpoint_every=9).version


def test_the_output_records_data_settings_base_and_metrics(uninterrupted):
    out, trained = uninterrupted
    record = json.loads((out / "agentmw.json").read_text())
    assert (record["format"], record["version"], record["base_model"]) == (2, trained.version, "tiny")
    assert (record["data"]["runs"], record["data"]["turns"], record["settings"]["rank"]) == (5, 10, 2)
    assert [row["step"] for row in logged(out) if "held_out_loss" in row] == [3, 6]
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    curve = events.EventAccumulator(str(out / "tensorboard")).Reload().Scalars("loss")
    assert [point.value for point in curve] == pytest.approx([row["loss"] for row in trained.metrics])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda: {"learning_rate": 0.5}, "settings.learning_rate was 0.001 and is 0.5"),
        (lambda: {"runs": make_runs(seed=2)}, "data.sha256"),
        (lambda: {"model": tiny_model(initializer_range=0.1)}, "base_sample"),
    ],
)
def test_another_job_cannot_resume_and_loses_nothing(stopped, change, named):
    with pytest.raises(AgentmwError, match=f"{named}.*remove .*out.partial to start again"):
        run(stopped, **change())
    assert len(logged(stopped.with_name("out.partial"))) == 3
    assert stopped.with_name("out.partial").joinpath("step-3").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("progress.json", '{"format": 2}', "newer agentmw"),
        ("progress.json", "{", "damaged"),
        ("learner.safetensors", "", "damaged"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_is_refused(stopped, name, text, message):
    path = stopped.with_name("out.partial") / "step-3" / name
    original = path.read_bytes()
    path.write_text(text)
    with pytest.raises(AgentmwError, match=message):
        run(stopped)
    path.write_bytes(original)


def test_running_out_of_memory_gives_advice_and_leaves_a_checkpoint_that_loads(tmp_path):
    with pytest.raises(AgentmwError, match=r"out of memory.*gradient_checkpointing"):
        run(tmp_path / "out", lambda *place: place == ("step", 3) and torch.empty(2**60, dtype=torch.uint8))
    assert PeftModel.from_pretrained(tiny_model(), tmp_path / "out.partial" / "step-3")


@pytest.mark.parametrize("words", ["MPS backend out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"])
def test_every_device_gets_that_advice_also_while_the_model_loads(tmp_path, monkeypatch, words):
    def fail(*_):
        raise RuntimeError(words)

    with pytest.raises(AgentmwError, match="ran out of memory"):
        run(tmp_path / "out", fail)
    monkeypatch.setattr(trainable, "load_weights", fail)
    with pytest.raises(AgentmwError, match=r"big does not fit in memory.*fsdp=True"):
        trainable.load_base("big", Settings())


def test_an_adapter_over_an_adapter_says_so_and_loads_as_both_in_turn(tmp_path, caplog):
    base, first, second = (str(tmp_path / name) for name in ("base", "first", "second"))
    tiny_model().save_pretrained(base)
    cpu = torch.device("cpu")
    for start, out in ((base, first), (first, second)):
        assert "over the adapter" not in caplog.text
        run(out, model=load_weights(start, cpu), base=start, epochs=1, learning_rate=0.05, checkpoint_every=9)
    assert "over the adapter" in caplog.text
    model = PeftModel.from_pretrained(
        AutoPeftModelForCausalLM.from_pretrained(first).merge_and_unload(), second
    )
    tokens = torch.tensor([[3, 4, 5]])
    assert torch.allclose(model(tokens).logits, load_weights(second, cpu)(tokens).logits, atol=1e-4)


def test_a_loss_that_is_not_finite_gives_advice_and_leaves_the_last_good_checkpoint(tmp_path):
    model = tiny_model()
    with pytest.raises(AgentmwError, match=r"finite at update 4.*below 0.001"):
        run(tmp_path / "out", lambda *at: at == ("step", 3) and model.lm_head.weight.fill_(1e38), model=model)
    assert (tmp_path / "out.partial" / "step-3").exists()


def test_two_jobs_never_share_a_folder_and_a_strangers_is_left_alone(tmp_path):
    with pytest.raises(AgentmwError, match="Another job is writing"):
        run(tmp_path / "out", lambda *_: run(tmp_path / "out"))
    (tmp_path / "out.partial").mkdir()
    (tmp_path / "out.partial" / "notes.txt").touch()
    with pytest.raises(AgentmwError, match="is in the way"):
        run(tmp_path / "out")
    assert (tmp_path / "out.partial" / "notes.txt").exists()
