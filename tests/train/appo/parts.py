import json
from dataclasses import replace

from agentmw.runs import Run, Step
from agentmw.train import AppoSettings, Settings, train_appo
from benchmarks.appo_task import TOOLS, Trail, demonstration

SMALL = AppoSettings(steps=1, tasks=2, updates=2, rollouts=6, branches=2, max_rounds=3, max_tokens=16)
FULL = Settings(full_weights=True, learning_rate=3e-3, schedule="constant")


class Low(Trail):
    """Scores each box that is opened, the lower the better, so that a novice's rewards differ."""

    def step(self, action):
        outcome = super().step(action)
        self.points = getattr(self, "points", 0) + (0 if outcome.failed else 1 - action.args["box"] / 8)
        return replace(outcome, score=self.points)


def logged(seed, reward=None, *, start=0, **fields):
    """The teacher's episode as a run, from its turn `start` on."""
    said, run = demonstration(seed), Run(**{"task": f"trail#{seed}", "seed": seed} | fields)
    run.rewards = {} if reward is None else {"reward": reward}
    for i in range(1 + 2 * start, len(said), 2):
        parent = run.steps[-1].id if run.steps else None
        prompt = {"messages": said[:i], "tools": TOOLS}
        run.steps.append(Step(kind="model", name="teacher", input=prompt, output=said[i], parent=parent))
    return run


def metrics(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def train(model, out, store=None, *, online=SMALL, settings=FULL, **options):
    options = {
        "env": Low,
        "reward": None if store else "score",
        "seeds": None if store else range(20),
    } | options
    return train_appo(store, model, out, online=online, settings=settings, **options)
