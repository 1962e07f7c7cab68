"""However a job stops, it leaves a checkpoint of its last whole step, and resumes to the same bits."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from agentmw.train.engine.learner import Learner
from tests.train.jobs import run


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return cache(lambda full: run(tmp_path_factory.mktemp("whole") / "out", full_weights=full).version)


def at(place, action):
    return lambda *now: now == place and action()


def fail():
    raise TimeoutError("the judge is away")


def terminate():
    signal.raise_signal(signal.SIGTERM)


def saved(tmp_path):
    return [path.name for path in (tmp_path / "out.partial").glob("step-*")]


@pytest.mark.parametrize(
    ("full", "place", "step"),
    [
        (False, ("step", 1), 1),
        (False, ("updated", 4), 3),  # The update is taken back.
        (False, ("checkpoint", 6), None),  # Nothing can be written, so the periodic checkpoint stays.
        (True, ("step", 3), 3),
        (True, ("updated", 4), 2),  # Full weights cannot go back.
    ],
)
def test_a_failure_saves_the_last_whole_step(version, tmp_path, caplog, full, place, step):
    with pytest.raises(TimeoutError, match="judge"):
        run(tmp_path / "out", at(place, fail), full_weights=full)
    assert saved(tmp_path) == [f"step-{step or 4}"] and f"step-{step or 4}." in caplog.text
    assert ("could not be saved" in caplog.text) == (step is None)
    resumed = run(tmp_path / "out", full_weights=full)
    assert resumed.version == version(full)
    assert [row["count"] for row in resumed.metrics] == [1, 2, 3, 4, 5, 6]


def test_a_failure_while_the_output_is_written_loses_no_step(version, tmp_path):
    failures = [fail]
    with pytest.raises(TimeoutError):
        run(tmp_path / "out", at(("checkpoint", 6), lambda: failures and failures.pop()()))
    assert saved(tmp_path) == ["step-6"]
    assert run(tmp_path / "out").version == version(False)


@pytest.mark.parametrize(
    ("full", "place", "step"),
    [
        (False, ("updated", 4), 3),
        (False, ("checkpoint", 2), 2),
        (True, ("step", 3), 3),
        (True, ("updated", 4), 4),  # It waits for the step to end.
    ],
)
def test_sigterm_saves_and_exits(version, tmp_path, full, place, step):
    before = signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit) as stopped:
            run(tmp_path / "out", at(place, terminate), full_weights=full)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (stopped.value.code, saved(tmp_path)) == (143, [f"step-{step}"])
    assert run(tmp_path / "out", full_weights=full).version == version(full)


def test_the_applications_handler_is_called_after_the_checkpoint(tmp_path):
    found = []
    before = signal.signal(signal.SIGTERM, lambda *_: found.append(saved(tmp_path)))
    try:
        with pytest.raises(SystemExit):
            run(tmp_path / "out", at(("step", 1), terminate))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert found == [["step-1"]]


def test_a_job_runs_in_another_thread(version, tmp_path):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(run, tmp_path / "out").result().version == version(False)


def test_a_reference_that_the_dropped_step_set_is_not_saved(tmp_path, monkeypatch):
    update, load, loaded = Learner.update, Learner.load, []

    def anchoring(learner, terms):
        if learner.updated == 1:
            learner.anchor()
        return update(learner, terms)

    monkeypatch.setattr(Learner, "update", anchoring)
    monkeypatch.setattr(Learner, "load", lambda *given: load(*given) or loaded.append(given[0].mark()))
    with pytest.raises(TimeoutError):
        run(tmp_path / "out", at(("updated", 2), fail))
    run(tmp_path / "out")
    assert (loaded[0].updated, loaded[0].anchored) == (1, False)
