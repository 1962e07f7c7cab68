"""A dry run: a job's tokens are counted, and its memory and time are measured on a few updates."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import psutil
import torch
from transformers import PreTrainedModel

from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner
from agentmw.train.engine.recipe import Recipe, Work
from agentmw.train.engine.trainable import memory_advice
from agentmw.train.imitation import imitation_terms
from agentmw.train.rollouts.settings import RolloutSettings
from agentmw.train.start import Start

logger = logging.getLogger(__name__)

Batch = Sequence[Example]


def estimate(
    model: PreTrainedModel,
    start: Start,
    logs: Recipe | None,
    rollouts: Recipe | None,
    online: RolloutSettings,
) -> dict[str, Any]:
    """Takes over `model`. Under torchrun, the memory is that of one process."""
    logger.info("Measuring a few updates. Nothing is saved.")
    recipes = [recipe for recipe in (logs, rollouts) if recipe]
    with memory_advice(start.settings):
        learner = Learner(
            model, start.settings, sum(each.updates for each in recipes), continued=start.adapter
        )
        _idle_update(learner, [Example([0] * 16, [0] * 2)])  # The first sets things up, and is not timed.
        held = learner.mark()  # As in the loop, which holds one between steps.
        of_logs = _of_logs(learner, logs.work()) if logs else {}
        of_rollouts = _of_rollouts(learner, rollouts, online) if rollouts else {}
        del held
    used, total = _memory(learner.device)
    return {
        "steps": sum(recipe.steps for recipe in recipes),
        **of_logs,
        **of_rollouts,
        "seconds": round(of_logs.get("seconds", 0) + of_rollouts.get("seconds", 0)),
        "device": str(learner.device),
        "memory_gib": round(used / 2**30, 2),
        "device_memory_gib": round(total / 2**30, 2),
    }


def _of_logs(learner: Learner, work: Work) -> dict[str, float]:
    """Attention makes a token of a long turn dearer, so each batch is priced by the trial most like it."""
    tokens = [learner.tokens(batch) for batch in work.updates]
    trials = _trials(work.updates, tokens, learner.settings.pass_tokens)
    rates = {
        _longest(batch): _timed(partial(_idle_update, learner, batch)) / learner.tokens(batch)
        for batch in trials
    }

    def cost(batch: Batch, count: int) -> float:
        longest = _longest(batch)
        return count * rates[min(rates, key=lambda tried: abs(tried - longest))]

    seconds = sum(map(cost, work.updates, tokens))
    if work.readings:
        typical = trials[0]
        share = _timed(partial(learner.measure, typical)) / cost(typical, learner.tokens(typical))
        seconds += share * sum(cost(batch, learner.tokens(batch)) for batch in work.readings)
    return {
        "tokens": sum(tokens),
        "reply_tokens": sum(len(example.reply) for batch in work.updates for example in batch),
        "longest_turn": max(map(_longest, work.updates)),
        "seconds": seconds,
    }


def _trials(batches: Sequence[Batch], tokens: Sequence[int], pass_tokens: int) -> list[Batch]:
    """The median batch, and those that may need the most memory.

    A CPU recomputes layers for a turn that is longer than a pass, so the longest turn need not be the one.
    """
    by_size = sorted(range(len(batches)), key=tokens.__getitem__)
    longest = max(by_size, key=lambda number: _longest(batches[number]))
    within_a_pass = [number for number in by_size if _longest(batches[number]) <= pass_tokens]
    chosen = dict.fromkeys([by_size[len(by_size) // 2], longest, *within_a_pass[-1:]])
    return [batches[number] for number in chosen]


def _of_rollouts(learner: Learner, recipe: Recipe, online: RolloutSettings) -> dict[str, float]:
    """Nothing is known of a rollout until it is played, so the first step stands for all."""

    def evaluations(steps: int) -> int:
        """One comes before the first step."""
        done = range(1, steps + 1)
        return 1 + sum(step % online.evaluate_every == 0 or step == recipe.steps for step in done)

    start = time.perf_counter()
    row = recipe.step(0, learner)
    learning = time.perf_counter() - start - row["evaluation_seconds"]
    evaluation = row["evaluation_seconds"] / evaluations(1)
    return {
        "rollouts": round(recipe.steps * row["rollouts"]),
        "generated_tokens": round(recipe.steps * row["generated_tokens"]),
        "seconds": recipe.steps * learning + evaluations(recipe.steps) * evaluation,
    }


def _idle_update(learner: Learner, batch: Batch) -> None:
    """All the work of an update, at a learning rate of zero."""
    learner.update(imitation_terms(batch, 1), rate=0)


def _longest(batch: Batch) -> int:
    return max(map(len, batch))


def _timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _memory(device: torch.device) -> tuple[int, int]:
    """The most bytes that this process has held, and the device's."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device), torch.cuda.mem_get_info(device)[1]
    if device.type == "mps":
        return torch.mps.driver_allocated_memory(), torch.mps.recommended_max_memory()
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset, psutil.virtual_memory().total
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, psutil.virtual_memory().total
