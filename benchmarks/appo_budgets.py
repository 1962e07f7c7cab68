"""Train by a variant of APPO until budgets are spent, and play the held-out tasks as each one runs out."""

import json
import time
from collections import Counter
from dataclasses import replace
from statistics import fmean

from agentmw.files import replace_file
from agentmw.models import weights
from agentmw.models.text.template import Template
from agentmw.train.appo.online import OnlineAppo
from agentmw.train.engine import trainable
from agentmw.train.engine.learner import Learner
from agentmw.train.rollouts.sources import open_rollouts, open_sampler

MEASURES = ("generated_tokens", "rollouts", "cpu_seconds")


def learn(model, env, tasks, online, settings, budgets):
    """`budgets` gives a name to (measure, amount). Each name gets who won, and what was spent by then.

    The step that reaches a budget is finished. The rate must be constant, as the last step is not known.
    """
    template = Template(weights.load_tokenizer(model))
    learner = Learner(trainable.load_base(model, settings), settings, updates=0)
    limits = {"max_rounds": online.max_rounds, "max_tokens": online.max_tokens}
    rollouts = open_rollouts(env, open_sampler(learner), template, **limits)
    recipe = OnlineAppo(lambda _: rollouts, template, replace(tasks, held_out=[]), online, settings.seed)
    spent, results = Counter(dict.fromkeys(MEASURES, 0)), {}
    index = 0
    while True:
        reached = {name for name, (measure, amount) in budgets.items() if spent[measure] >= amount}
        if due := reached - results.keys():
            won = [rollout.won for rollout in tasks.evaluate(rollouts, online, settings.seed)]
            results |= {name: {"success": fmean(won), "won": won, **spent} for name in due}
        if len(results) == len(budgets):
            return results
        began = time.process_time()
        row = {**recipe.step(index, learner), "cpu_seconds": time.process_time() - began}
        spent.update({measure: row[measure] for measure in MEASURES})
        index += 1


def kept(file, compute):
    """A result stays in `file`, so that the same command goes on where it was stopped."""
    if not file.exists():
        replace_file(file, json.dumps(compute()))
    return json.loads(file.read_text())
