"""Record, train, compare, promote and roll back, with nothing in common but a PostgreSQL database.

The small model is real, and learns the desk's first call. The big one is scripted.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from agentmw.evaluate import calibrate, compare, promote, releases, rollback
from agentmw.logs import Filter
from agentmw.models.folders import read_record
from agentmw.train import Settings, train_space
from tests.releases.weeks.desk import attempts
from tests.tiny import tiny_model

HERE = Path(__file__).parent
TICKETS = 12
"""In a week."""


@contextmanager
def running(program, *arguments, **options):
    """Gives a function that sends the program a line of JSON, and returns its answer."""
    command, pipe = [sys.executable, HERE / program, *arguments], subprocess.PIPE

    def ask(question=()):
        print(json.dumps(list(question)), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, **options) as process:
        yield ask
    assert process.returncode == 0


@contextmanager
def new_machine(folder, monkeypatch):
    """Each week's job starts with an empty disk, and leaves nothing."""
    folder.mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("AGENTMW_CACHE", str(folder / "cache"))
        yield
    shutil.rmtree(folder)


def base_model():
    """Random, with a token for each byte. LoRA leaves the head alone, so it is scaled to allow certainty."""
    tokenizer = AutoTokenizer.from_pretrained(HERE.parents[1] / "released" / "stored" / "base")
    model = tiny_model(vocab_size=len(tokenizer), initializer_range=0.05)
    model.lm_head.weight.data *= 20
    for part in (tokenizer, model):
        part.save_pretrained("base")
    return "base"


def train_and_compare(store, live, model, since, settings, min_saving):
    options = {"imitate_all": True, "max_actions": 1, "hold_out": 0.4, "where": Filter(since=since)}
    trained = train_space(store, model, "adapter", settings=settings, **options)
    assert trained["runs"] < TICKETS and calibrate("adapter", store, error=0.6)["taken"] == 0.5
    saving = {"min_saving": min_saving, "saving_in": "rounds"}
    found = compare(
        live, "adapter", agent=attempts, seeds=[100, 101], margin=0.7, out="comparison.json", **saving
    )
    assert found["passed"] and found["figures"]["rounds"]["candidate"] == 1
    return read_record("adapter")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_container_follows_three_weeks_of_releases(postgres, tmp_path, monkeypatch):
    live = f"{postgres}#live"
    (home := tmp_path / "container").mkdir()
    own = os.environ | {"AGENTMW_CACHE": str(home / "cache")}
    first = Settings(epochs=80, batch_size=8, learning_rate=0.01, precision="fp32", checkpoint_every=1000)
    later = Settings(epochs=2, learning_rate=1e-4, precision="fp32")

    with running("desk.py", postgres, live, cwd=home, env=own) as container:

        def record(week):
            began = time.time()
            container(range(week * TICKETS, (week + 1) * TICKETS))
            return began

        assert container() == ["closed", None]

        with new_machine(tmp_path / "week-1", monkeypatch):
            one = train_and_compare(postgres, live, base_model(), record(1), first, min_saving=0.4)
            promote(live, "adapter", "comparison.json")
        assert container() == ["taken", one["version"]]

        with new_machine(tmp_path / "week-2", monkeypatch):
            two = train_and_compare(postgres, live, live, record(2), later, min_saving=0)
            promote(live, "adapter", "comparison.json")
        assert container() == ["taken", two["version"]]

        with (
            new_machine(tmp_path / "week-3", monkeypatch),
            running("killer.py", live, "adapter", "comparison.json") as killed_promotion,
        ):
            three = train_and_compare(postgres, live, live, record(3), later, min_saving=0)
            after_kills = []
            while (status := killed_promotion()) == -signal.SIGKILL:
                after_kills.append(container())
        old, new = ["taken", two["version"]], ["taken", three["version"]]
        assert status == 0 and [seen for seen, _ in groupby(after_kills)] == [old, new]
        assert container() == new

        shutil.rmtree(home / "cache")
        for expected in (old, ["taken", one["version"]], ["closed", None]):
            rollback(live)
            assert container() == expected

    assert (two["started_from"], three["started_from"]) == (one["version"], two["version"])
    assert set(one["held_out"]) < set(two["held_out"]) < set(three["held_out"])
    bases = [release["bases"] for release in releases(live)]
    assert len(bases[0]) == 1 and bases == [bases[0]] * 3
