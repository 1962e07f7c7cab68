import pytest
import torch
from torch import nn
from transformers import AutoTokenizer, MixtralConfig, MixtralForCausalLM

from agentmw import AgentmwError
from agentmw.models import LocalModel
from agentmw.models.engine import linears
from tests.tiny import SHAPE

ASKED = (["Is it late?"], ["yes", "no", "not yet"])


@pytest.fixture
def vnni(monkeypatch):
    """Any CPU computes the same integers, only slowly."""
    monkeypatch.setattr(linears, "cpu_has", lambda *_: True)


def quantised(linear, sample):
    layers = nn.ModuleDict({"up_proj": linear})
    linears.quantise_mlps(layers, lambda: linear(sample))
    return layers.up_proj


def error(layer, linear, inputs):
    """For each token."""
    return (layer(inputs) - linear(inputs)).norm(dim=-1) / linear(inputs).norm(dim=-1)


@torch.no_grad()
@pytest.mark.parametrize("width", [256, 48, 7])
def test_int8_is_close_for_each_token_whatever_its_size_and_neighbours(width):
    torch.manual_seed(0)
    linear, inputs = nn.Linear(width, 32), torch.randn(1, 4, width) * torch.tensor([[1e3], [1], [1], [0]])
    layer = quantised(linear, torch.randn(1, 100, width))
    assert 0 < error(layer, linear, inputs).max() < 0.015
    torch.testing.assert_close(layer(inputs[:, 1:2]), layer(inputs)[:, 1:2])


@torch.no_grad()
def test_a_large_activation_that_the_sample_lacked_does_not_drown_the_rest():
    torch.manual_seed(0)
    linear, inputs = nn.Linear(512, 512, bias=False), torch.randn(4, 512)
    inputs[:, 0], linear.weight[:, 0] = 100, 1e-2 * torch.randn(512)
    assert error(quantised(linear, torch.randn(300, 512)), linear, inputs).max() < 0.04


@torch.no_grad()
def test_a_huge_first_token_is_nearly_exact_and_costs_the_others_nothing():
    torch.manual_seed(0)
    linear, sample, inputs = nn.Linear(256, 256, bias=False), torch.randn(300, 256), torch.randn(4, 256)
    sample[0, :3] = 1e4
    inputs[0] = sample[0]
    errors = error(quantised(linear, sample), linear, inputs)
    assert errors[0] < 1e-4
    assert errors.max() < 0.012


@torch.no_grad()
@pytest.mark.parametrize("silent", [slice(0, 20), slice(None)])
def test_channels_that_were_silent_in_the_sample_still_count(silent):
    torch.manual_seed(0)
    linear, sample = nn.Linear(128, 128, bias=False), torch.randn(200, 128)
    sample[:, silent] = 0
    assert error(quantised(linear, sample), linear, torch.randn(4, 128)).max() < 0.03


def test_calibration_is_repeatable_and_leaves_the_random_state(tiny_folder, vnni):
    before = torch.get_rng_state()
    one, other = (LocalModel(tiny_folder, device="cpu", precision="fast") for _ in range(2))
    assert one.score(*ASKED) == other.score(*ASKED)
    assert torch.get_rng_state().equal(before)


def test_a_mixture_of_experts_says_that_it_stays_in_float32(tiny_folder, vnni, tmp_path, caplog):
    tokenizer = AutoTokenizer.from_pretrained(tiny_folder)
    tokenizer.save_pretrained(tmp_path)
    config = MixtralConfig(vocab_size=len(tokenizer), num_local_experts=2, **SHAPE)
    MixtralForCausalLM(config).save_pretrained(tmp_path)
    LocalModel(tmp_path, device="cpu", precision="fast")
    assert "no int8 for this model" in caplog.text


def test_fast_scores_are_close_and_its_prefixes_are_its_own(tiny_folder, vnni, tmp_path):
    full, fast = (LocalModel(tiny_folder, device="cpu", precision=kind) for kind in ("full", "fast"))
    assert fast.score(*ASKED) == pytest.approx(full.score(*ASKED), abs=0.15)
    assert fast.score(*ASKED) != pytest.approx(full.score(*ASKED), abs=1e-4)
    fast.save_prefix(tmp_path / "prefix", ASKED[0])
    with pytest.raises(AgentmwError, match="int8"):
        full.load_prefix(tmp_path / "prefix")


@pytest.mark.parametrize("kernel", [None, lambda a, b: torch.zeros(len(a), b.shape[1])])
def test_a_kernel_that_is_missing_or_wrong_is_not_used(tiny_folder, vnni, monkeypatch, caplog, kernel):
    monkeypatch.setattr(torch, "_int_mm", kernel)
    full, fast = (LocalModel(tiny_folder, device="cpu", precision=kind) for kind in ("full", "fast"))
    assert fast.score(*ASKED) == pytest.approx(full.score(*ASKED), abs=1e-5)
    assert "stays in float32" in caplog.text
