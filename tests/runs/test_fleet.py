"""Many processes, kills and full disks. The workers are forks, as a pre-forking server's are."""

import multiprocessing
import resource
import signal
import uuid

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

from agentmw import AgentmwError, Recorder
from agentmw.models import ScriptedModel
from agentmw.runs import Run, Step, Store

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


@RunnableLambda
def agent(question):
    model, messages = ScriptedModel(replies=lambda seen: AIMessage(f"reply {len(seen)}")), [question]
    for _ in range(3):
        messages += [model.invoke(messages), "go on"]


def record(recorder, target, flushed, runs):
    recorder = recorder or Recorder(target)
    for index in range(runs):
        run_id = uuid.uuid4()
        agent.invoke(f"question {index % 3}", {"callbacks": [recorder], "run_id": run_id})
        recorder.reward(run_id, index)
        recorder.flush()
        flushed.send((str(run_id), index, recorder.lost))


@pytest.mark.parametrize("preloaded", [False, True], ids=["racing to create the store", "forked recorder"])
def test_eight_processes_record_while_some_are_killed(target, preloaded):
    recorder = Recorder(target) if preloaded else None
    workers = []
    for number in range(8):
        ours, theirs = FORK.Pipe(duplex=False)
        worker = FORK.Process(target=record, args=(recorder, target, theirs, 10_000 if number < 4 else 5))
        worker.start()
        theirs.close()
        workers.append((worker, ours))
    flushed = []
    for number, (worker, pipe) in enumerate(workers[:4]):
        flushed += [pipe.recv() for _ in range(number + 1)]
        worker.kill()
    with Store(target) as store:
        doomed = Run(steps=[Step(kind="model", name="m", input={"messages": ["gone"]})])
        store.add(doomed)
        store.delete(ids=[doomed.id])
        for worker, pipe in workers:
            with pytest.raises(EOFError):
                while True:
                    flushed.append(pipe.recv())
            worker.join()
        stored = {run.id: run for run in store.runs()}
    assert [worker.exitcode for worker, _ in workers] == [-signal.SIGKILL] * 4 + [0] * 4
    assert len(flushed) >= 30
    for run_id, index, lost in flushed:
        run = stored[run_id]
        assert (lost, run.meta["status"], run.rewards) == (0, "done", {"reward": index})
        assert [len(step.input["messages"]) for step in run.steps] == [1, 3, 5]
        assert run.steps[-1].input["messages"][0]["content"] == f"question {index % 3}"


def fill(path, report):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
    store, added = Store(path), 0
    try:
        while True:
            store.add(Run(steps=[Step(kind="tool", name="t", output="x" * 50_000)]))
            added += 1
    except AgentmwError as error:
        report.send((added, str(error)))


def test_a_file_that_cannot_grow_gives_a_clear_error_and_still_opens(tmp_path):
    ours, theirs = FORK.Pipe(duplex=False)
    worker = FORK.Process(target=fill, args=(tmp_path / "runs.db", theirs))
    worker.start()
    theirs.close()
    added, message = ours.recv()
    worker.join()
    assert "Free some space" in message
    with Store(tmp_path / "runs.db") as store:
        assert [len(run.steps[0].output) for run in store.runs()] == [50_000] * added != []
        store.add(Run())


def test_a_full_database_says_so(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        with store._database.transaction("read") as db:
            db.exec_driver_sql("PRAGMA max_page_count = 40")
        with pytest.raises(AgentmwError, match="The disk is full"):
            store.add(Run(steps=[Step(kind="tool", name="t", output="x" * 500_000)]))
        assert len(store) == 0
