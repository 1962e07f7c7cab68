"""A release holds the local folders that its adapter is loaded over."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model

from agentmw import AgentmwError
from agentmw.evaluate import promote, releases, rollback
from agentmw.models import PromotedModel
from agentmw.models.weights import load_weights
from agentmw.releases.registry import Pointer, followed
from tests.gate.parts import adapter
from tests.releases.parts import passed, ship
from tests.tiny import tiny_model

CPU = torch.device("cpu")
RELEASED = Path(__file__).parents[1] / "released" / "stored"


def over(base, name):
    """An adapter without weights."""
    config = {"base_model_name_or_path": str(base)}
    (adapter(Path(name), name) / "adapter_config.json").write_text(json.dumps(config))
    return Path(name).absolute()


def trained_over(base, name):
    config = LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
    model = get_peft_model(load_weights(base, CPU), config)
    model.peft_config["default"].base_model_name_or_path = str(Path(base).absolute())
    model.save_pretrained(name, save_embedding_layers=False)
    return name


@torch.no_grad()
def logits(name):
    return load_weights(name, CPU)(torch.tensor([[3, 4, 5]])).logits


def test_a_stacked_adapter_starts_where_its_training_folders_never_were(pointer):
    tiny_model().save_pretrained("base")
    week_1, week_2 = trained_over("base", "week-1"), trained_over("week-1", "week-2")
    expected = {name: logits(name) for name in ("base", week_1, week_2)}
    assert not torch.allclose(expected[week_1], expected[week_2])
    promote(pointer, week_2, passed("base", week_2))
    for name in expected:
        shutil.rmtree(name)
    if Path(pointer).exists():
        pointer = Path(pointer).rename("mounted-elsewhere")
    torch.testing.assert_close(logits(followed(pointer)), expected[week_2])
    rollback(pointer)
    torch.testing.assert_close(logits(followed(pointer)), expected["base"])


def test_with_every_release_rolled_back_a_promoted_model_uses_the_kept_base(pointer):
    for name in ("base", "adapter"):
        shutil.copytree(RELEASED / name, name)
    ship(pointer, "adapter")
    for name in ("base", "adapter"):
        shutil.rmtree(name)
    model = PromotedModel(pointer, max_tokens=1)
    adapted = model.score([("user", "Help.")], ["a", "b"])
    rollback(pointer)
    assert list(model.score([("user", "Help.")], ["a", "b"])) != pytest.approx(list(adapted))
    assert model.invoke("Help.").response_metadata["model_name"].count("***") == ("postgres" in pointer)


def test_a_base_is_copied_once_and_one_on_a_hub_not_at_all(pointer, monkeypatch):
    kind, written = type(Pointer.claim(pointer).location), []
    put = kind.put
    monkeypatch.setattr(kind, "put", lambda self, *copy: written.append(copy[0]) or put(self, *copy))
    ship(pointer, over(over("some/hub-model", "parent"), "week-1"))
    shutil.rmtree("parent")
    ship(pointer, over(Path(followed(pointer)), "week-2"))  # As a job on a new machine would train it.
    first, second = releases(pointer)
    assert len(first["bases"]) == 1 and second["bases"] == [first["name"], *first["bases"]]
    assert len(written) == 3


def test_the_folder_that_was_promoted_still_stands_for_its_release():
    ship("live", week_1 := over(adapter(Path("base")).absolute(), "week-1"))
    assert promote("live", week_1, "comparison.json")["previous"] == "week-1" and len(releases("live")) == 1
    assert promote("live", "week-2", passed(week_1, over(week_1, "week-2")))["previous"] == "week-1"


def test_a_base_that_changed_or_is_gone_is_refused():
    comparison = passed("live", over(base := adapter(Path("base")).absolute(), "new"))
    with pytest.raises(AgentmwError, match=r"inside .*base"):
        promote(base / "live", "new", comparison)
    with pytest.raises(AgentmwError, match=r"inside .*base"):
        passed("live", "new", base / "comparison.json")
    adapter(base, "trained on")
    with pytest.raises(AgentmwError, match="A base of new has changed or gone"):
        promote("live", "new", comparison)
    shutil.rmtree(base)
    with pytest.raises(AgentmwError, match="A base of new has changed or gone"):
        promote("live", "new", comparison)
    with pytest.raises(AgentmwError, match="its own base"):
        passed("live", over("loop", "loop"))
    assert not Path("live").exists()


def test_an_adapter_that_passed_without_its_base_is_promoted_with_a_warning(caplog):
    ship("live", over(Path("on-the-server").absolute(), "served"))
    assert releases("live")[0]["bases"] == [] and "on-the-server is not here" in caplog.text


def test_a_release_of_the_first_format_gets_its_base_when_it_is_promoted_again():
    for name in ("base", "live-adapter"):
        shutil.copytree(RELEASED / name, name)
    expected = logits(followed("live-adapter"))
    ship("live-adapter", "live-adapter")
    shutil.rmtree("base")
    torch.testing.assert_close(logits(followed("live-adapter")), expected)
