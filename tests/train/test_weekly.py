"""Week after week: choosing the new logs, continuing an adapter, and keeping each task on its side."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from sqlalchemy import make_url
from typer.testing import CliRunner

from agentmw import AgentmwError
from agentmw.chunks.skills import Library
from agentmw.cli.app import app
from agentmw.demo.lookahead import record as record_shop
from agentmw.evaluate.logged import ReferenceRuns
from agentmw.logs import Filter
from agentmw.models.folders import adapter_base, read_record
from agentmw.models.weights import load_weights
from agentmw.runs import Store
from agentmw.train import Settings, train_appo, train_space
from agentmw.train.dataset import read_dataset
from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner
from agentmw.train.lineage import Lineage, seed_name
from agentmw.train.rollouts.tasks import Tasks, choose_tasks
from agentmw.train.start import Start
from tests.releases.parts import ship
from tests.tiny import tiny_model
from tests.train.logs import record

RELEASED = Path(__file__).parents[1] / "released" / "stored"
BASE = str(RELEASED / "base")
SETTINGS = Settings(rank=2, batch_size=2, learning_rate=0.02, precision="fp32")
WEEK, CPU = 604_800, torch.device("cpu")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    record(path := tmp_path_factory.mktemp("sample") / "runs.db", "A1", [("find", "A1"), ("refund", "A1")])
    with Store(path) as store:
        return next(store.runs())


@pytest.fixture
def log(sample, tmp_path):
    """Adds a run of each task to runs.db."""

    def log(week, tasks, **fields):
        with Store(tmp_path / "runs.db") as store:
            for task in tasks:
                run = replace(sample, id=f"{week} {task}", task=f"t{task}", started_at=week * WEEK + task)
                store.add(replace(run, rewards={"reward": 1.0}, **fields))
        return tmp_path / "runs.db"

    return log


def train(store, model, out, week=0, trainer=train_space, **options):
    options = {"hold_out": 0.25, "settings": SETTINGS, "where": Filter(since=week * WEEK)} | options
    return trainer(store, model, out, **options)


def held_out(folder):
    return set(read_record(str(folder))["held_out"])


@pytest.mark.parametrize("trainer", [train_space, train_appo])
def test_the_second_week_continues_the_first_and_needs_only_the_base(log, tmp_path, trainer):
    first, second = tmp_path / "first", tmp_path / "second"
    before = train(log(1, range(8)), BASE, first, 1, trainer)
    store = log(2, range(16))
    after = train(store, first, second, 2, trainer, settings=replace(SETTINGS, rank=16, learning_rate=1e-9))

    kept, now = held_out(first), held_out(second)
    assert len(kept) == 2 and kept < now and not (now - kept) & {f"t{n}" for n in range(8)}
    assert after["runs"] == 16 - len(now)
    record = read_record(str(second))
    assert (record["started_from"], record["settings"]["rank"]) == (before["version"], 2)
    weights = [load_file(folder / "adapter_model.safetensors") for folder in (first, second)]
    torch.testing.assert_close(*weights, atol=1e-6, rtol=0)

    shutil.rmtree(first)
    assert adapter_base(str(second)) == BASE and load_weights(str(second), CPU)
    with Store(store) as opened:
        judged = ReferenceRuns(opened)
        assert judged.groups.tasks_of(judged.held_out(str(second), unseen=False)) == now


def test_last_weeks_skills_are_kept(log, tmp_path):
    train(log(1, range(4)), BASE, tmp_path / "first")
    train(log(2, [9]), tmp_path / "first", tmp_path / "second", 2, max_actions=1)
    first, second = ({s.name for s in Library.load(tmp_path / name).skills} for name in ("first", "second"))
    assert first and first <= second


def test_skills_that_were_mined_last_week_move_no_boundary(tmp_path):
    record_shop(store := tmp_path / "shop.db", range(4))
    options = {"imitate_all": True, "where": None}
    first = train(store, BASE, tmp_path / "first", **options)
    again = train(store, tmp_path / "first", tmp_path / "second", dry_run=True, **options)
    cut = train(store, BASE, tmp_path / "third", skills=tmp_path / "first", dry_run=True, **options)
    assert first["rounds"] == again["rounds"] < cut["rounds"]


def stop_after(last):
    def progress(done, total):
        if done == last:
            raise KeyboardInterrupt

    return progress


def test_a_continued_job_resumes_exactly_though_its_period_has_moved_and_the_store_has_grown(log, tmp_path):
    train(log(1, range(4)), BASE, first := tmp_path / "first")
    store, settings = log(2, range(8)), replace(SETTINGS, checkpoint_every=1)
    whole = train(store, first, tmp_path / "whole", 2, settings=settings)
    with pytest.raises(KeyboardInterrupt):
        train(store, first, tmp_path / "out", 2, settings=settings, progress=stop_after(1))
    assert held_out(tmp_path / "out.partial/step-1") == held_out(tmp_path / "whole")
    log(3, range(4))
    assert train(store, first, tmp_path / "out", 2.5, settings=settings) == whole


def test_a_filter_needs_a_store_with_something_that_meets_it(log, tmp_path):
    with pytest.raises(AgentmwError, match="No conversation meets"):
        train(log(1, range(2)), BASE, tmp_path / "out", 2)
    with pytest.raises(AgentmwError, match="Add `store`"):
        train(None, BASE, tmp_path / "out", env="a:b")


def test_a_conversation_is_chosen_whole_by_when_it_began(log):
    log(1, [0], thread="old")
    log(2, [0], thread="old")
    with Store(log(2, [1])) as store:
        assert [each.run.id for each in read_dataset(store, where=Filter(since=2 * WEEK)).train] == ["2 1"]


@given(st.lists(st.tuples(st.sets(st.integers(0, 30), min_size=1), st.floats(0, 0.9)), max_size=4))
def test_an_environments_tasks_never_change_sides(weeks):
    lineage, trained, held = Lineage(), set(), set()
    for seeds, share in weeks:
        try:
            tasks = lineage.sides(choose_tasks(None, seeds, share))
        except AgentmwError:
            continue
        lineage = lineage.after(trained=map(seed_name, tasks.train), listed=tasks.held_out)
        trained, held = trained | set(tasks.train), held | set(tasks.held_out)
        assert {*tasks.train, *tasks.held_out} == seeds
        assert not trained & held and set(lineage.listed) == held


def test_the_seeds_of_logged_runs_keep_their_sides_in_an_environment(log):
    for seed in range(8):
        path = log(1, [seed], seed=100 + seed)
    with Store(path) as store:
        data = read_dataset(store, hold_out=0.25)
    moved = data.lineage.sides(Tasks(data.seeds.held_out, data.seeds.train))
    assert moved == data.seeds and len(moved.held_out) == 2


@pytest.mark.parametrize("share", [0, 0.9])
def test_an_environments_seeds_keep_their_sides_in_a_week_of_logs_alone(sample, tmp_path, share):
    earlier = Lineage().after(trained=[seed_name(1), seed_name(2)], listed=[3])
    with Store(tmp_path / "runs.db") as store:
        for seed in (1, 2, 3):
            store.add(replace(sample, id=str(seed), task=f"game#{seed}", seed=seed))
        data = read_dataset(store, None, share, imitate_all=True, earlier=earlier)
    assert [each.run.seed for each in data.held_out] == [3]
    assert data.lineage.sides(Tasks([1, 2, 3], [])) == Tasks([1, 2], [3])


def test_the_number_of_a_trial_is_no_environments_seed(log):
    with Store(log(1, range(4), seed=3)) as store:
        assert len(read_dataset(store, earlier=Lineage().after(trained=[], listed=[3, 7])).train) == 4


def test_tasks_for_evaluation_are_not_moved_to_training(caplog):
    earlier = Lineage().after(trained=[seed_name(1), seed_name(2)], listed=[3])
    assert earlier.sides(Tasks([1, 3], [2, 4]), eval_tasks=[2, 4]) == Tasks([1], [3, 2, 4])
    assert "trained on 1 of the `eval_tasks`" in caplog.text


def test_the_commands_continue_and_merge_a_release_at_a_url_with_a_password(
    log, postgres, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGENTMW_CACHE", "cache")
    live, first = f"{postgres}#live", train(log(1, range(4)), BASE, "first")
    ship(live, "first")
    shutil.rmtree("first")
    for command in (f"train space --store runs.db --model {live} --out second", f"merge {live} --out merged"):
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert read_record("second")["started_from"] == read_record("merged")["merged_from"] == first["version"]
    password = make_url(postgres).password.encode()
    assert not any(password in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("command", "counted"), [("lookahead --read-only find", "conversations"), ("skills", "runs")]
)
def test_look_ahead_and_skills_learn_from_the_chosen_weeks(log, tmp_path, command, counted):
    def run(since):
        line = f"train {command} --store {store} --out {tmp_path / since} --hold-out 0 --since {since} --json"
        return json.loads(CliRunner().invoke(app, line, catch_exceptions=False).stdout)

    log(1, range(4))
    store = log(2, range(4, 14))
    assert run("1970-01-15")[counted] == 10
    with pytest.raises(AgentmwError, match="No conversation meets"):
        run("1970-02-01")


def test_a_held_out_task_that_joins_a_trained_one_is_held_out_no_longer(tmp_path, sample, caplog):
    def asked(id, question, thread):
        step = next(step for step in sample.steps if step.kind == "model")
        prompt = [{"role": "user", "content": question}]
        steps = [replace(step, input={**step.input, "messages": prompt})]
        return replace(sample, id=id, task=None, thread=thread, steps=steps)

    with Store(tmp_path / "runs.db") as store:
        store.add(asked("1", "Where is A?", "ann"))
        store.add(asked("2", "Where is B?", "bob"))
        first = read_dataset(store, None, 0.5, imitate_all=True)
        (held,) = first.held_out
        store.add(asked("3", "Where is B?" if held.run.id == "1" else "Where is A?", held.run.thread))
        second = read_dataset(store, None, 0.5, imitate_all=True, earlier=first.lineage)
    assert first.lineage.listed and not second.held_out and not second.lineage.listed
    assert "1 held-out tasks share a thread or a question" in caplog.text


def test_an_adapter_of_the_first_release_may_have_been_trained_on_any_other_task_of_the_store(log, tmp_path):
    first = shutil.copytree(RELEASED / "adapter", tmp_path / "first")
    log(1, range(8))
    with Store(log(2, range(4))) as store:
        second = read_dataset(store, None, 0.5, where=Filter(since=2 * WEEK), earlier=Lineage.of(str(first)))
    assert [each.run.task for each in second.held_out] == ["t0"]
    second.lineage.save(first)
    with Store(log(3, range(4, 16))) as store:
        third = read_dataset(store, None, 0.5, where=Filter(since=3 * WEEK), earlier=Lineage.of(str(first)))
    assert third.held_out and all(int(each.run.task[1:]) >= 8 for each in third.held_out)


def test_a_stacked_job_of_the_first_release_resumes_as_a_stack(log, tmp_path, monkeypatch):
    store, first, out = log(1, range(8)), tmp_path / "first", tmp_path / "out"
    train(store, BASE, first)
    choose, settings = Start.choose, replace(SETTINGS, checkpoint_every=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Start, "choose", lambda model, settings, _: choose(model, settings, {}))
        train(store, first, out, settings=settings, progress=stop_after(1))
    train(store, first, out, settings=settings)
    assert adapter_base(str(out)) == str(first) and Lineage.of(str(out)).unlisted_runs
    train(store, out, tmp_path / "third")
    assert adapter_base(str(tmp_path / "third")) == str(first)


@pytest.mark.parametrize("options", [{}, {"use_dora": True}, {"use_rslora": True, "lora_dropout": 0.5}])
def test_an_adapter_from_elsewhere_is_continued_from_what_it_computes(options, tmp_path):
    config = LoraConfig(r=2, target_modules=["q_proj", "up_proj"], init_lora_weights=False, **options)
    (theirs := get_peft_model(tiny_model(), config).eval()).save_pretrained(tmp_path)
    learner = Learner(tiny_model(), SETTINGS, 1, continued=tmp_path)
    expected = theirs(torch.tensor([[3, 4, 5]])).logits[0, -1].log_softmax(-1)[6:7]
    for reference in (False, True):
        (measured,) = learner.measure([Example([3, 4, 5], [6])], reference=reference)
        torch.testing.assert_close(measured.logprobs, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "newer agentmw"), ("[]", "damaged")])
def test_tasks_that_cannot_be_read_are_refused(tmp_path, text, message):
    (tmp_path / "agentmw.json").write_text(json.dumps({"held_out": []}))
    (tmp_path / "tasks.json").write_text(text)
    with pytest.raises(AgentmwError, match=message):
        Lineage.of(str(tmp_path))
