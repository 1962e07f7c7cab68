import math
from dataclasses import replace
from random import Random
from statistics import fmean

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

from agentmw import AgentmwError
from agentmw.cli.app import app
from agentmw.models import weights
from agentmw.models.text.template import Template
from agentmw.runs import Store
from agentmw.train import Settings, score_decisions
from agentmw.train.appo.influence import RIVALS, action_start, find_doubts
from agentmw.train.appo.trajectory import Trajectory, read
from agentmw.train.engine.learner import Learner
from agentmw.train.rollouts.record import Cut, SampledTurn, Swap
from agentmw.train.rollouts.sources import open_rollouts, open_sampler
from tests.train.appo.parts import SMALL, Low, logged, metrics, train

FORKS = replace(SMALL, variant="forks", tasks=6, updates=1, temperature=0.8)


@pytest.fixture(scope="module")
def playing(novice):
    learner = Learner(AutoModelForCausalLM.from_pretrained(novice), Settings(rank=1), 0)
    template = Template(weights.load_tokenizer(novice))
    return learner, template, open_rollouts(Low, open_sampler(learner), template, max_rounds=3, max_tokens=16)


def distributions(model, prompt, reply, temperature=1.0):
    logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)


def likelihood(model, prompt, reply, temperature=1.0):
    return distributions(model, prompt, reply, temperature)[range(len(reply)), reply]


def uncertainty(model, turn, at, temperature=1.0):
    chances = distributions(model, turn.prompt, turn.reply, temperature)[at].detach().exp().tolist()
    del chances[turn.reply[at]]
    return sum(sorted(chances)[-RIVALS:])


@torch.no_grad()
def test_doubts_are_the_uncertain_tokens_with_the_influence_of_the_formula(novice, playing):
    learner, template, rollouts = playing
    model, (opening,) = AutoModelForCausalLM.from_pretrained(novice), template.tokenizer.encode("\n")
    runs = [rollout.turns for rollout in rollouts.sample(range(2), key=0)]
    readings = read(learner, [Trajectory.of(run) for run in runs], rivals=RIVALS)
    found = find_doubts(learner, template, [*zip(runs, readings, strict=True)], Random(0))
    for run, doubts in zip(runs, found, strict=True):
        places = [(number, at) for number, turn in enumerate(run) for at in range(len(turn.reply))]
        expected = {(number, at) for number, at in places if uncertainty(model, run[number], at) > 0.1}
        assert {(doubt.turn, doubt.token) for doubt in doubts} == expected
        for doubt in doubts:
            turn, at = run[doubt.turn], doubt.token
            swapped = [*turn.reply[:at], doubt.swap.token, *turn.reply[at + 1 :]]
            old, new = (likelihood(model, turn.prompt, reply) for reply in (turn.reply, swapped))
            ratio = math.exp((new - old)[at + 1 :].sum())
            is_in_call = opening in turn.reply[:at]
            assert doubt.swap.token != turn.reply[at] and doubt.swap.logprob == pytest.approx(
                float(new[at]), abs=1e-4
            )
            assert doubt.influence == pytest.approx(1 if is_in_call else 1 - min(1, ratio), abs=1e-3)
    assert {doubt.influence == 1 for doubts in found for doubt in doubts} == {True, False}


@pytest.mark.parametrize(
    ("text", "action"),
    [("so hop 1\nbox 4", "box 4"), ("so\nhop 1\n\n", "hop 1\n\n"), ("box 4", "box 4"), ("", "")],
)
def test_a_reply_without_calls_acts_by_its_last_line(playing, text, action):
    template, message = playing[1], {"role": "assistant", "content": text}
    turn = SampledTurn([], [], [0], template.reply(message), [], message)
    assert template.decode(turn.reply[action_start(template, turn) : -1]) == action


def test_the_limit_on_tests_leaves_out_no_token_of_a_call(playing, monkeypatch):
    learner, template, rollouts = playing
    (turns,) = [rollout.turns for rollout in rollouts.sample([0], key=0)]
    runs = [(turns, *read(learner, [Trajectory.of(turns)], rivals=RIVALS))]
    (every,) = find_doubts(learner, template, runs)
    in_calls = [doubt for doubt in every if doubt.token >= action_start(template, turns[doubt.turn])]
    monkeypatch.setattr("agentmw.train.appo.influence.MOST_TESTED", 1)
    (fewer,) = find_doubts(learner, template, runs)
    assert in_calls and fewer[:-1] == in_calls and len(fewer) < len(every)


def test_a_swap_may_end_the_reply(playing):
    _, template, rollouts = playing
    (parent,), end = rollouts.sample([0], key=0), template.tokenizer.eos_token_id
    (branch,) = rollouts.branch([Cut(parent, 0, 2, Swap(end, -9.0))], key=1)
    (turn,) = branch.turns
    assert (turn.reply, turn.logprobs[2:]) == ([*parent.turns[0].reply[:2], end], [-9.0])


def test_the_gradient_is_that_of_each_branch_against_its_parent(novice, tmp_path, seen):
    gradients = []

    def before_step(optimizer, *_):
        gradients.extend(w.grad.clone() for group in optimizer.param_groups for w in group["params"])

    with register_optimizer_step_pre_hook(before_step):
        summary = train(novice, tmp_path / "out", online=FORKS, hold_out=0)
    ((tasks, roots),), ((cuts, branches),) = seen["sample"], seen["branch"]
    assert len(set(tasks)) == 6 and (summary["method"], summary["rollouts"]) == ("forks", 6 + len(cuts))
    assert max(sum(cut.rollout is root for cut in cuts) for root in roots) == 2

    def from_the_cut(rollout, cut):
        turns = rollout.turns[cut.turn :]
        return torch.cat([likelihood(model, turn.prompt, turn.reply, 0.8) for turn in turns])[
            cut.token :
        ].sum()

    model, loss = AutoModelForCausalLM.from_pretrained(novice), 0
    for cut, branch in zip(cuts, branches, strict=True):
        parent = cut.rollout
        assert branch.turns[cut.turn].reply[cut.token] != parent.turns[cut.turn].reply[cut.token]
        gain = uncertainty(model, parent.turns[cut.turn], cut.token, 0.8) * (branch.reward - parent.reward)
        loss -= gain * (from_the_cut(branch, cut) - from_the_cut(parent, cut))
    (loss / sum(len(turn.reply) for root in roots for turn in root.turns)).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        assert (gradient - parameter.grad).norm() <= 1e-3 * parameter.grad.norm() > 0


def test_a_policy_that_doubts_nothing_is_named_as_the_cause(novice, tmp_path, caplog):
    summary = train(novice, tmp_path / "out", online=replace(FORKS, tasks=1, temperature=1e-4), hold_out=0)
    assert summary["branches"] == 0 and "enough to fork at" in caplog.text


def test_forks_learn(novice, tmp_path):
    online = replace(FORKS, steps=5, tasks=16, updates=2, max_rounds=1, held_out_temperature=1.0, max_kl=0.01)
    summary = train(novice, tmp_path / "out", online=online, seeds=range(200), hold_out=0.5)
    assert summary["held_out_reward"] > summary["starting_reward"] + 0.1


@pytest.mark.parametrize("variant", ["forks", "grpo"])
def test_the_guard_and_the_kl_term_each_keep_the_policy_nearer_its_start(novice, playing, tmp_path, variant):
    turns = [rollout.turns[0] for rollout in playing[2].sample(range(8), key=0)]

    @torch.no_grad()
    def drift(name, **options):
        online = replace(FORKS, variant=variant, steps=2, updates=3, max_rounds=1, **options)
        train(novice, tmp_path / name, online=online, hold_out=0)
        models = [AutoModelForCausalLM.from_pretrained(each) for each in (novice, tmp_path / name)]
        pairs = ([distributions(model, turn.prompt, turn.reply) for model in models] for turn in turns)
        return fmean((old.exp() * (old - new)).sum(-1).mean() for old, new in pairs)

    free = drift("free", max_kl=0)
    assert drift("guarded", max_kl=1e-4) < free / 2 and metrics(tmp_path / "guarded")[0]["shortened"] == 1
    assert drift("held", max_kl=0, kl_weight=10) < free


def test_a_logged_runs_tokens_are_ranked_by_influence(novice, tmp_path):
    with Store(path := tmp_path / "runs.db") as store:
        store.add(run := logged(0))
    command = f"decisions --store {path} --model {novice} --by influence --top 2"
    assert "(by influence)" in CliRunner().invoke(app, command, catch_exceptions=False).stdout
    with Store(path) as store:
        notes = [step.meta["branching"] for step in store.get(run.id).steps]
    marked = sorted((d["rank"], note["score"][d["token"]]) for note in notes for d in note["decisions"])
    assert [score for _, score in marked] == sorted(s for note in notes for s in note["score"])[:-3:-1]
    assert all(s <= i <= 1 for note in notes for s, i in zip(note["score"], note["influence"], strict=True))
    with pytest.raises(AgentmwError, match="Leave out `before`"):
        score_decisions(path, novice, by="influence", before=novice)
