from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from agentmw import AgentmwError
from agentmw.models import LocalModel
from tests.tiny import tiny_model

POLICY = [{"role": "system", "content": "Refund only what is late. " * 5}]
ASKED = [*POLICY, {"role": "user", "content": "Where is order 7?"}]


def find(order: int) -> str:
    """Look up an order."""
    return "late"


@pytest.fixture(scope="module")
def model(tiny_folder):
    return LocalModel(tiny_folder)


@pytest.fixture
def saved(model, tmp_path):
    model.save_prefix(path := tmp_path / "warm" / "policy.safetensors", POLICY, tools=[find])
    return path


def test_threads_can_save_to_one_file(model, saved):
    with ThreadPoolExecutor(8) as threads:
        lengths = set(threads.map(lambda _: model.save_prefix(saved, POLICY), range(32)))
    assert lengths == {model.load_prefix(saved)}
    assert list(saved.parent.iterdir()) == [saved]


def test_a_new_model_starts_warm_and_scores_alike(model, saved, tiny_folder):
    restarted = LocalModel(tiny_folder)
    restarted.score(POLICY, ["a", "b"])  # it may hold a part already
    length, before = restarted.load_prefix(saved), restarted._engine.cache.computed
    scores = restarted.score(ASKED, ["yes", "no"], tools=[find])
    assert scores == pytest.approx(model.score(ASKED, ["yes", "no"], tools=[find]), abs=1e-5)
    assert scores.cost.cached_tokens == length
    assert restarted._engine.cache.computed - before == scores.cost.input_tokens - length < 15


def rewrite(path, metadata=None, **tensors):
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | (metadata or {})
    save_file({name: value.clone() for name, value in load_file(path).items()} | tensors, path, metadata)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "Cannot read a prefix"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "Cannot read a prefix"),
        (lambda path: rewrite(path, {"format": "pt"}), "is not a prefix"),
        (lambda path: rewrite(path, {"format": "agentmw prefix 2"}), "newer agentmw"),
        (lambda path: rewrite(path, {"settings": "int8"}), "computed with int8"),
        (lambda path: rewrite(path, tokens=torch.arange(3)), "damaged"),
    ],
)
def test_a_bad_file_is_refused(model, saved, spoil, message):
    spoil(saved)
    with pytest.raises(AgentmwError, match=message):
        model.load_prefix(saved)


def test_other_models_refuse_it(saved, tiny_folder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_folder)
    nudged, hybrid = (tiny_model(kind, len(tokenizer)) for kind in ("llama", "lfm2"))
    nudged.model.layers[1].mlp.up_proj.weight.data += 1e-4
    for network, message in ((nudged, "other weights"), (hybrid, "cache of its own")):
        network.save_pretrained(folder := tmp_path / network.config.model_type)
        tokenizer.save_pretrained(folder)
        with pytest.raises(AgentmwError, match=message):
            LocalModel(folder).load_prefix(saved)


def test_a_prefix_needs_a_file_and_room(model, saved, monkeypatch):
    for path in (saved.parent, saved / "below"):
        with pytest.raises(AgentmwError, match="Cannot write"):
            model.save_prefix(path, POLICY)
    monkeypatch.setattr(model._engine.cache, "capacity", 9)
    with pytest.raises(AgentmwError, match="Raise cache_bytes"):
        model.load_prefix(saved)
