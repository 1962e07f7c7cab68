"""Weights & Biases' own client, offline."""

import json
import struct

import pytest

from agentmw import AgentmwError
from agentmw.train import Settings, train_space
from tests.train.jobs import run, stop_at


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.chdir(tmp_path)
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "PROJECT": "desk"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    yield
    wandb.teardown()


def records(path):
    """An offline run is a LevelDB log of protocol buffers, after a header of seven bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    rest, found = path.read_bytes()[7:], []
    while rest:
        _, size, kind = struct.unpack("<IHB", rest[:7])
        assert kind == 1, "a record is split over two blocks"
        found.append(Record.FromString(rest[7 : 7 + size]))
        rest = rest[7 + size :]
    return found


def test_a_tracker_gets_nothing_unless_named_and_then_the_whole_job(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "out", stop_at(3))
    assert not (tmp_path / "wandb").exists()

    trained = run(tmp_path / "out", report_to=["wandb"])
    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    found = records(path)
    rows = [each.history.item for each in found if each.HasField("history")]
    losses = [
        json.loads(item.value_json) for row in rows for item in row if "loss" in (item.key, *item.nested_key)
    ]
    assert losses == pytest.approx([row["loss"] for row in trained.metrics])
    assert {each.run.project for each in found if each.HasField("run")} == {"desk"}
    config = {item.key: item.value_json for each in found for item in each.config.update}
    assert (config["rank"], config["base_model"]) == ("2", '"tiny"')
    assert any((tmp_path / "out/tensorboard").iterdir())


@pytest.mark.parametrize(("name", "message"), [("all", "no tracker"), ("swanlab", "pip install swanlab")])
def test_a_tracker_that_cannot_be_used_is_refused_before_anything_is_read(name, message):
    with pytest.raises(AgentmwError, match=message):
        train_space("absent.db", "absent", "out", settings=Settings(report_to=[name]))
