import json
from copy import deepcopy
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from langchain.agents import create_agent
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from agentmw import AgentmwError
from agentmw.cli.app import app
from agentmw.models import LocalModel
from agentmw.runs import Store
from agentmw.train import AppoSettings, Settings, train_appo
from agentmw.train.appo.objective import clipped_terms
from agentmw.train.appo.trajectory import Trajectory
from agentmw.train.engine.batches import Example
from agentmw.train.rollouts.graphs import GraphRollouts
from agentmw.train.rollouts.report import warn_of_failure
from agentmw.train.rollouts.tasks import Tasks
from tests.train.appo.parts import FULL, SMALL, Low, logged, metrics, train

GAMMA = 2 ** (-1 / 32)


@pytest.mark.parametrize(("sign", "loss"), [(1, -1.5216), (-1, 1.5696)])
def test_the_loss_of_the_worked_example(sign, loss):
    trajectory = Trajectory([Example([9], [1, 2]), Example([9, 1, 2, 9], [3, 4, 5])])
    advantages = [sign * value for value in (1.5245, 1.5, 1.6, 1.5, 1.5)]
    terms = clipped_terms(trajectory, advantages, [-1.0] * 5, clip=0.2, share=1.0)
    logprobs = (torch.tensor([0.05, -0.2, 0.3, -0.1, 0.0]) - 1).split([2, 3])
    assert sum(term(own) for (_, term), own in zip(terms, logprobs, strict=True)) == pytest.approx(
        loss, abs=1e-3
    )


def test_places_count_tool_results_and_survive_trimming():
    trajectory = Trajectory([Example([9], [1, 2]), Example([9, 1, 2, 9, 9], [3]), Example([9], [4])])
    assert trajectory.places == [1, 2, 5, 6]
    assert [trajectory.locate(i) for i in range(4)] == [(0, 0), (0, 1), (1, 0), (2, 0)]


def standard(values):
    values = torch.as_tensor(values, dtype=torch.float64)
    return (values - values.mean()) / (values.std(correction=0) + 1e-6)


def read(model, rollout, temperature):
    """Log-probabilities, entropies and positions, with one plain pass for each turn."""
    logprobs, entropies, positions = [], [], []
    for turn in rollout.turns:
        start = len(turn.prompt)
        logits = model(torch.tensor([turn.prompt + turn.reply])).logits[0, start - 1 : -1]
        policy = torch.distributions.Categorical(logits=logits / temperature)
        logprobs.append(policy.log_prob(torch.tensor(turn.reply)))
        entropies.append(policy.entropy().detach())
        positions += range(start, start + len(turn.reply))
    return torch.cat(logprobs), torch.cat(entropies), torch.tensor(positions)


def kept(branch):
    return sum(len(turn.reply) for turn in branch.parent.turns[: branch.cut.turn]) + branch.cut.token


def direct_loss(model, old_model, group, branches, online, tokenizer):
    """Equations 3 to 8 for one task, which also say where its branches must have been cut."""
    loss, of_branches = 0, standard([branch.reward for branch in branches] or [0])
    for rollout, own in zip(group, standard([rollout.reward for rollout in group]), strict=True):
        logprobs, entropies, positions = read(model, rollout, online.temperature)
        d = logprobs - read(old_model, rollout, online.temperature)[0].detach()
        distance = positions[None] - positions[:, None]
        omega = ((GAMMA**distance * (distance >= 0)) @ d.detach()).exp()
        advantages = torch.full((len(d),), float(own))
        if branches:
            mine = [(kept(b), a) for b, a in zip(branches, of_branches, strict=True) if b.parent is rollout]
            future, entropy = standard(omega.clamp(0.8, 1.2)), standard(entropies)
            guarded = future * entropy + 100 * ((future > 0) & (entropy > 0))
            ranked = (guarded if d.any() and online.variant == "appo" else entropy).argsort(descending=True)
            words = [tokenizer.decode([token]) for turn in rollout.turns for token in turn.reply]
            assert [cut for cut, _ in mine] == [i for i in ranked if words[i].strip()][: online.branches]
            for t in range(len(d)):
                if later := [a for cut, a in mine if t < cut]:
                    advantages[t] = (own + sum(later) / len(later)) / 2
            advantages *= 1 + 0.5 * omega.clamp(1, 1.2)
        gains = torch.minimum(d.exp() * advantages, d.exp().clamp(0.8, 1.2) * advantages)
        loss -= gains.mean() / online.rollouts
    return loss


@pytest.mark.parametrize("variant", ["appo", "entropy", "grpo"])
def test_cuts_and_gradients_are_those_of_the_equations(novice, tmp_path, seen, variant):
    updates = []

    def before_step(optimizer, *_):
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        updates.append([(weight.detach().clone(), weight.grad.clone()) for weight in weights])

    online = replace(SMALL, variant=variant, tasks=4, rollouts=9, temperature=0.8)
    with register_optimizer_step_pre_hook(before_step):
        summary = train(
            novice, tmp_path / "out", online=online, settings=replace(FULL, learning_rate=1e-3), hold_out=0
        )
    ((_, roots),), size = seen["sample"], online.initial
    assert (summary["rollouts"], summary["branches"]) == (36, 0 if variant == "grpo" else 24)
    assert summary["entropy_fallbacks"] == (6 if variant == "appo" else 0)
    assert len(updates) == 2 and max(len(root.turns) for root in roots) == 3
    assert metrics(tmp_path / "out")[0]["sampler_gap"] < 1e-4

    old_model, tokenizer = AutoModelForCausalLM.from_pretrained(novice), AutoTokenizer.from_pretrained(novice)
    branches = [branch for _, drawn in seen["branch"] for branch in drawn]
    for number, update in enumerate(updates):
        model = deepcopy(old_model)
        for parameter, (weight, _) in zip(model.parameters(), update, strict=True):
            parameter.data = weight
        for task in (number, number + 2):
            group = roots[task * size : (task + 1) * size]
            own = [branch for branch in branches if branch.parent in group]
            (direct_loss(model, old_model, group, own, online, tokenizer) / 2).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for parameter, (_, gradient) in zip(model.parameters(), update, strict=True):
            assert (gradient - parameter.grad).norm() <= 1e-4 * parameter.grad.norm()


def test_it_learns_and_never_trains_on_a_held_out_task(novice, tmp_path, seen):
    online = replace(SMALL, steps=6, tasks=8, rollouts=8, branches=1, max_rounds=1, held_out_temperature=1.0)
    summary = train(novice, tmp_path / "out", online=replace(online, max_kl=0), seeds=range(96), hold_out=0.5)
    assert summary["held_out_reward"] > summary["starting_reward"] + 0.1
    assert 0 < summary["scoring_share"] < summary["scoring_share"] + summary["branching_share"] < 1
    (held_out, _), *steps, (again, _) = seen["sample"]
    assert held_out == again and len(held_out) == 48
    assert {seed for seeds, _ in steps for seed in seeds} == set(range(96)) - set(held_out)


def test_a_users_graph_is_the_rollout(novice, tmp_path):
    def build(model, seed):
        opened = []

        def read(box: int) -> str:
            """Read the note in a box."""
            opened.append(box)
            return f"box {box} skip hop"

        return create_agent(model, [read]), {"messages": [Low(seed).task]}, lambda state: -sum(opened)

    summary = train(
        novice, tmp_path / "out", env=GraphRollouts(build), online=replace(SMALL, max_rounds=2), hold_out=0
    )
    assert (summary["rollouts"], summary["branches"], summary["diverged"]) == (12, 8, 0)
    (row,) = metrics(tmp_path / "out")
    assert row["sampler_gap"] < 1e-4 < row["gradient_norm"]


def test_a_replay_that_diverges_is_counted_against_the_budget(novice, tmp_path):
    clock = count()

    class Unsteady(Low):
        def __init__(self, seed):
            super().__init__(seed)
            self.task += f" {next(clock)}"

    summary = train(novice, tmp_path / "out", env=Unsteady, hold_out=0)
    assert (summary["rollouts"], summary["branches"], summary["diverged"]) == (12, 8, 8)


def test_a_job_that_taught_nothing_says_why_once_and_lists_its_held_out_seeds(novice, tmp_path, caplog):
    online = replace(SMALL, max_tokens=2)
    summary = train(novice, tmp_path / "out", online=online, seeds=np.arange(10), reward=None)
    assert summary["replies_cut_short"] == summary["rollouts"] == 12
    assert caplog.text.count("taught nothing") == caplog.text.count("12 replies were cut short") == 1
    (held,) = json.loads((tmp_path / "out/agentmw.json").read_text())["held_out"]
    assert held in range(10)


@pytest.mark.parametrize(
    ("last", "tasks", "warned"), [(0.03, 400, True), (0.7, 400, False), (0.25, 4, False)]
)
def test_a_collapse_is_told_from_noise(caplog, last, tasks, warned):
    rows = [{"with_advantage": 1, "starting_success": 0.35, "held_out_success": 0.78}, {}]
    warn_of_failure([*rows, {"held_out_success": last}], Tasks([], list(range(tasks))))
    assert ("fell from 78% to 3%" in caplog.text, len(caplog.records)) == (warned, warned)


def test_logs_give_the_start_and_the_tasks_and_a_resume_is_exact(novice, tmp_path, seen):
    with Store(store := tmp_path / "runs.db") as opened:
        for seed in range(100, 110):
            opened.add(logged(seed, reward=seed % 2))
    options = {
        "online": replace(SMALL, steps=2, tasks=4, max_rounds=1),
        "settings": Settings(checkpoint_every=1, rank=2),
    }
    options |= {"hold_out": 0.2, "env": lambda seed: Won(seed)}

    class Won(Low):
        def step(self, action):
            return replace(outcome := super().step(action), won=outcome.score > 0.5)

    whole = train(novice, tmp_path / "whole", store, **options)
    assert (whole["start"]["method"], whole["tasks"], whole["held_out_tasks"]) == ("weighted imitation", 8, 2)
    assert {seed for seeds, _ in seen["sample"] for seed in seeds} == set(range(100, 110))

    def stop(done, total):
        if done == total - 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(novice, tmp_path / "resumed", store, progress=stop, **options)
    assert train(novice, tmp_path / "resumed", store, **options)["version"] == whole["version"]
    assert metrics(tmp_path / "resumed")[-1]["gradient_norm"] > 0


def test_the_command_trains_an_adapter_that_loads(novice, tmp_path):
    (tmp_path / "job.toml").write_text("steps = 1\ntasks = 2\nupdates = 1\nmax-tokens = 16")
    options = f"--env tests.train.appo.parts:Low --seeds 10 --reward score --rollouts 8 --model {novice}"
    options += f" --config {tmp_path}/job.toml --out {tmp_path}/out --record {tmp_path}/runs.db --json"
    summary = json.loads(CliRunner().invoke(app, f"train appo {options}", catch_exceptions=False).stdout)
    with Store(tmp_path / "runs.db") as store:
        branches = [sum("reward" in step.meta for step in run.steps) for run in store.runs()]
    assert branches == [0, 3, 3, 3, 3, 0]  # The held-out task is played first and last.
    assert (summary["method"], summary["rollouts"], summary["tasks"]) == ("appo", 16, 9)
    assert json.loads((tmp_path / "out/agentmw.json").read_text())["settings"]["learning_rate"] == 1e-4
    reply = LocalModel(tmp_path / "out", max_tokens=2).invoke("box 1 skip hop")
    assert reply.response_metadata["policy"] == summary["version"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "ppo"}, "variant must be one of"),
        ({"rollouts": 6}, "multiple of 4"),
        ({"rollouts": 2, "branches": 1}, "group of one"),
        ({"future_weight": float("nan")}, "finite"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(AgentmwError, match=message):
        AppoSettings(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to learn from"),
        ({"env": Low, "ratios": True}, "Add `store`"),
        ({"env": Low, "reward": "speed"}, "no reward 'speed'"),
        ({"env": Low, "seeds": []}, "no task"),
        ({"env": Low, "seeds": 10}, r"range\(10\)"),
        ({"env": lambda seed: [seed]}, "not an Environment"),
    ],
)
def test_a_job_that_makes_no_sense_is_refused_before_the_model_loads(tmp_path, options, message):
    with pytest.raises(AgentmwError, match=message):
        train_appo(None, "no-such-model", tmp_path / "out", **options)
