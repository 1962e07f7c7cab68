"""Counterfactual forks against tuned GRPO, the paper's APPO and forks at random, on appo_task.py's task.

The model is trained from scratch on a flawed teacher, and every arm starts from that one model. A seed sets
the training tasks, the held-out tasks and the sampling, alike for each arm. Work is kept in --work, so
the same command goes on where it was stopped.

Settings were tuned on seeds 101 to 103 at 43,000 tokens: the rate, `max_kl`, `kl_weight`, the size of a group
and of an update, and the number of branches. Forks had 16 tries, GRPO 17, and the paper's APPO 3.
"""

import argparse
import hashlib
import json
import random
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace
from unittest.mock import patch

import torch
from appo_budgets import MEASURES, kept, learn
from appo_task import BOXES, FILLERS, Trail, demonstration, examples_of
from scipy.stats import t as student
from scratch import make_model, texts_of
from transformers.utils import logging

from agentmw.chunks.rules import Stop
from agentmw.models import weights
from agentmw.models.engine.attention import TreeModel
from agentmw.models.text.template import Template
from agentmw.train import AppoSettings, Settings
from agentmw.train.appo import counterfactual
from agentmw.train.engine import loop
from agentmw.train.rollouts.local import LocalSampler
from agentmw.train.rollouts.record import Cut
from agentmw.train.rollouts.sources import open_rollouts
from agentmw.train.rollouts.tasks import choose_tasks

SHAPE = {"width": 64, "layers": 2, "heads": 4, "context": 256}
DEMONSTRATIONS = 8000
SUPERVISED = Settings(full_weights=True, batch_size=8, learning_rate=5e-3, checkpoint_every=10**6)

FINAL_SEEDS = [11, 12, 13, 14, 15, 16, 17, 18]
TASKS, HOLD_OUT = 1600, 0.25
"""For each seed. Its tasks are numbered from seed * 100,000, and the teacher's from 0."""

SETTINGS = Settings(full_weights=True, learning_rate=1.2e-3, schedule="constant")
SHARED = AppoSettings(tasks=32, updates=8, max_rounds=3, max_tokens=14, held_out_temperature=1.0)
FORKS = replace(SHARED, variant="forks", branches=2, max_kl=0.002)
GRPO = replace(SHARED, variant="grpo", rollouts=2, max_kl=0.001)
ARMS = {
    "forks": FORKS,
    "grpo": replace(GRPO, kl_weight=0.02),
    "grpo-no-kl": GRPO,  # A point behind in tuning, but the cheaper by far in CPU.
    "appo": replace(SHARED, tasks=24, rollouts=4, branches=1, max_kl=0.003),
    "random-forks": FORKS,
}
TOKENS, ROLLOUTS = 43_000, 1024
"""GRPO reaches both at about the same time."""
LONGER = ("forks", "grpo-no-kl")
"""These go on to three times the tokens."""


def name_of(*parts):
    task = Path(__file__).with_name("appo_task.py").read_text()
    return hashlib.sha256(repr((task, SHAPE, DEMONSTRATIONS, SUPERVISED, parts)).encode()).hexdigest()[:8]


def supervised_start(work):
    out = work / f"start-{name_of()}"
    if not out.exists():
        episodes = [demonstration(seed) for seed in range(DEMONSTRATIONS)]
        texts = [text for episode in episodes[:500] for text in texts_of(episode)] + [
            stop.value for stop in Stop
        ]
        blank = make_model(work / "blank", texts, **SHAPE)
        template = Template(weights.load_tokenizer(blank))
        runs = [examples_of(episode, template) for episode in episodes]
        model = weights.load_weights(blank, torch.device("cpu"))
        loop.train(model, template.tokenizer, loop.Imitation(runs, SUPERVISED), SUPERVISED, out, base=blank)
    return str(out)


def edited_reasoning(start):
    """Success after one token of the first reply's reasoning is overwritten, in episodes that were won."""
    template, model = (
        Template(weights.load_tokenizer(start)),
        weights.load_weights(start, torch.device("cpu")),
    )
    sampler = LocalSampler(SimpleNamespace(network=TreeModel.adopt(model)))
    rollouts = open_rollouts(Trail, sampler, template, max_rounds=3, max_tokens=20, forks=False)
    won = [rollout for rollout in rollouts.sample(range(50_000, 51_000), key=0) if rollout.won]
    boxes, fillers = (
        [template.tokenizer.encode(f" {w}")[0] for w in words] for words in (range(BOXES), FILLERS)
    )

    def success(words):
        cuts = []
        for rollout in won:
            first = rollout.turns[0]
            reply = first.reply[:4]  # "so skip 5 then"
            reply = [words[words.index(token) - 1] if token in words else token for token in reply]
            edited = replace(first, reply=reply + first.reply[4:])
            cuts.append(Cut(replace(rollout, turns=[edited]), 0, 4))
        return fmean(branch.won for branch in rollouts.branch(cuts, key=1))

    return {
        "parameters": model.num_parameters(),
        "episodes": len(won),
        "unchanged": success([]),
        "other_wording": success(fillers),
        "other_box": success(boxes),
    }


def run_arm(start, arm, seed, cpu_seconds):
    """`cpu_seconds` is what forks took to spend its tokens on this seed, or None for forks itself."""
    budgets = {"tokens": ("generated_tokens", TOKENS), "rollouts": ("rollouts", ROLLOUTS)}
    if cpu_seconds:
        budgets["cpu"] = ("cpu_seconds", cpu_seconds)
    if arm in LONGER:
        budgets["3x tokens"] = ("generated_tokens", 3 * TOKENS)
    rng = random.Random(seed)

    def any_doubts(doubts, count):
        return rng.sample(doubts, min(count, len(doubts)))

    tasks = choose_tasks(None, range(seed * 100_000, seed * 100_000 + TASKS), HOLD_OUT)
    with patch.object(counterfactual, "choose_forks", any_doubts) if arm == "random-forks" else nullcontext():
        results = learn(start, Trail, tasks, ARMS[arm], replace(SETTINGS, seed=seed), budgets)
    return {"cpu": results["tokens"]} | results


def run_seed(start, seed, work):
    results = {}
    for arm, online in ARMS.items():
        file = work / f"{arm}-{seed}-{name_of(online, SETTINGS, TASKS, HOLD_OUT, TOKENS, ROLLOUTS)}.json"
        cpu_seconds = results["forks"]["tokens"]["cpu_seconds"] if results else None
        results[arm] = kept(file, partial(run_arm, start, arm, seed, cpu_seconds))
        print(f"{arm}, seed {seed}: {results[arm]['tokens']['success']:.3f}", file=sys.stderr)
    return results


def interval(values):
    """The mean over seeds and, if there are several, the ends of Student's 95% interval."""
    count, mean = len(values), fmean(values)
    if count == 1:
        return [round(mean, 4)]
    half = float(student.ppf(0.975, count - 1)) * stdev(values) / count**0.5
    return [round(value, 4) for value in (mean, mean - half, mean + half)]


def summarize(seeds, budget):
    """For each arm that reached the budget: its success, how far forks is ahead, and what it spent."""
    forks = [results["forks"][budget]["success"] for results in seeds]
    arms = {}
    for arm in (arm for arm in ARMS if budget in seeds[0][arm]):
        runs = [results[arm][budget] for results in seeds]
        own = [run["success"] for run in runs]
        arms[arm] = {
            "success": interval(own),
            "forks_ahead": interval([ours - theirs for ours, theirs in zip(forks, own, strict=True)]),
            "by_seed": own,
            **{measure: round(fmean(run[measure] for run in runs), 1) for measure in MEASURES},
        }
    return arms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/appo"))
    parser.add_argument("--seeds", nargs="+", type=int, default=FINAL_SEEDS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    options.work.mkdir(parents=True, exist_ok=True)
    start = supervised_start(options.work)
    seeds = [run_seed(start, seed, options.work) for seed in options.seeds]
    equal = {budget: summarize(seeds, budget) for budget in ("tokens", "rollouts", "cpu", "3x tokens")}
    report = {"seeds": options.seeds, "threads": 1, "start": edited_reasoning(start), "equal": equal}
    if options.json:
        print(json.dumps(report))
        return
    print(f"start: {report['start']}")
    for budget, arms in equal.items():
        print(f"At equal {budget}:", *(f"  {arm}: {result}" for arm, result in arms.items()), sep="\n")


if __name__ == "__main__":
    main()
