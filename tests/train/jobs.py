"""A small training job, for tests in this process and in others."""

import os
import random
import signal
import sys
from pathlib import Path

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from agentmw.train import Settings
from agentmw.train.engine.batches import Example
from agentmw.train.engine.loop import Imitation, train
from tests.tiny import tiny_model


def make_runs(count=5, seed=0):
    rng = random.Random(seed)
    texts = [[3, 4] * 20 + rng.choices(range(3, 16), k=rng.randrange(12, 30)) for _ in range(count)]
    return [[Example(t[:end], t[end : end + 3], rng.random()) for end in (43, 49)] for t in texts]


class Counting(Imitation):
    """Has a state of its own, and calls `hook` with it before and after each step's update."""

    count = 0

    def step(self, index, learner):
        self.hook("step", self.count)
        self.count += 1
        metrics = super().step(index, learner)
        self.hook("updated", self.count)
        return {**metrics, "count": self.count}

    def state(self):
        return self.count

    def restore(self, state):
        self.count = state


def run(out, hook=lambda *_: None, *, runs=None, model=None, base="tiny", **options):
    """Six steps, with checkpoints after the second and the fourth. `hook` is called within them too."""
    settings = Settings(**{"epochs": 2, "batch_size": 2, "rank": 2, "checkpoint_every": 2} | options)
    recipe = Counting(runs or make_runs(), settings, held_out=make_runs(2, seed=1))
    recipe.hook = hook
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE({"a": 0}, [])))

    def annotate(folder):
        hook("checkpoint", recipe.count)
        return {}

    return train(model or tiny_model(), tokenizer, recipe, settings, out, base=base, annotate=annotate)


def stop_at(step, error=KeyboardInterrupt):
    def hook(*place):
        if place == ("step", step):
            raise error

    return hook


if __name__ == "__main__":
    run(Path(sys.argv[1]), lambda *place: place == ("checkpoint", 4) and os.kill(os.getpid(), signal.SIGKILL))
