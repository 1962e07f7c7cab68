"""The one training loop. It needs only torch, transformers, peft and accelerate."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from agentmw.models.folders import adapter_base
from agentmw.train.engine.checkpoints import TENSORS, Checkpoints, Progress
from agentmw.train.engine.learner import Learner
from agentmw.train.engine.metrics import metrics_log
from agentmw.train.engine.processes import Processes
from agentmw.train.engine.recipe import Recipe
from agentmw.train.engine.saving import JobSaver, Notes
from agentmw.train.engine.termination import EXIT_CODE, Termination
from agentmw.train.engine.trainable import memory_advice
from agentmw.train.imitation import Imitation
from agentmw.train.output import version_of
from agentmw.train.progress import StepLog
from agentmw.train.settings import Settings

__all__ = ["Imitation", "Recipe", "Trained", "train"]

logger = logging.getLogger(__name__)

Metrics = list[dict[str, float]]


@dataclass(frozen=True)
class Trained:
    version: str
    metrics: Metrics
    """One row for each step, including those before a resume."""


def train(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    recipe: Recipe,
    settings: Settings,
    out: str | os.PathLike[str],
    *,
    base: str,
    continued: Path | None = None,
    record: Mapping[str, Any] | None = None,
    progress: Callable[[int, int], None] | None = None,
    annotate: Notes | None = None,
    finish: Callable[[Path, Metrics], Mapping[str, Any]] | None = None,
) -> Trained:
    """Train `model`, which was loaded from `base`, and write `out`. The same call resumes after any stop.

    `continued` is an adapter of `base` to start from. `record` joins agentmw.json, and must be the same on
    resume. `annotate` may add files to each checkpoint and to the output, and `finish` to the output alone.
    Both return more for the record.
    """
    base = str(Path(base).resolve()) if Path(base).is_dir() else base
    job: dict[str, Any] = {"base_model": base, "base_sample": _sample(model), "steps": recipe.steps}
    job |= {"data": getattr(recipe, "data", None), **(record or {})}
    if continued:
        job["continues"] = version_of(continued)
    job["settings"] = {**job.get("settings", {}), **asdict(settings)}
    processes, checkpoints = Processes(), Checkpoints(Path(out).resolve(), job)
    once = processes.once

    with ExitStack() as stack:
        once(lambda: stack.enter_context(checkpoints.held()))
        latest = once(checkpoints.latest)
        done = checkpoints.read(latest) if latest else Progress([])
        metrics = done.metrics
        stack.enter_context(memory_advice(settings))
        learner = Learner(model, settings, recipe.updates, latest, continued)
        if latest:
            with checkpoints.reading(latest):
                learner.load(latest / TENSORS)
            recipe.restore(done.recipe)
            once(lambda: logger.warning("Resuming from %s.", latest))
        once(lambda: logger.info("Training on %s, in %s.", learner.device, checkpoints.folder))
        saver = JobSaver(learner, tokenizer, checkpoints, annotate)
        with Termination() as termination, saver.on_failure():
            with _reporting(checkpoints, metrics, learner, progress) as report:
                _run(recipe, metrics, saver, termination, report)
            version = saver.output(lambda folder: finish(folder, metrics) if finish else {})
    if adapter_base(base) and not settings.full_weights and not processes.rank:
        logger.warning(
            "%s is an adapter over the adapter %s, so keep both. agentmw loads them in turn. PEFT and vLLM "
            "do not: run `agentmw merge` for them.",
            out,
            base,
        )
    return Trained(version, metrics)


def _run(
    recipe: Recipe, metrics: Metrics, saver: JobSaver, termination: Termination, report: Callable[[], None]
) -> None:
    """Take the steps that `metrics` has no row for yet, and add theirs."""
    learner = saver.learner
    for step in range(len(metrics) + 1, recipe.steps + 1):
        start = time.perf_counter()
        with termination.interruptible(saver.can_stop_now):
            row = {name: float(value) for name, value in recipe.step(step - 1, learner).items()}
        metrics.append({"step": step, **row, "seconds": time.perf_counter() - start})
        saver.step_done(Progress(metrics, recipe.state()))
        is_stopping = any(learner.processes.gather(termination.asked))
        if is_stopping or (step % learner.settings.checkpoint_every == 0 and step < recipe.steps):
            saver.checkpoint()
        report()
        if is_stopping:
            raise SystemExit(EXIT_CODE)


@contextmanager
def _reporting(
    checkpoints: Checkpoints, metrics: Metrics, learner: Learner, progress: Callable[[int, int], None] | None
) -> Iterator[Callable[[], None]]:
    """Yield what reports the last row of `metrics`. Only the first process does."""
    if learner.processes.rank:
        yield lambda: None
        return
    job = checkpoints.job
    config = {"base_model": job["base_model"], "out": checkpoints.out.name, **job["settings"]}
    config.pop("system", None)  # A prompt is the user's text, and no hyperparameter.
    log_step = StepLog(job["steps"])
    with metrics_log(checkpoints.folder, metrics, learner.settings.report_to, config) as write:

        def report() -> None:
            write(metrics[-1])
            log_step(metrics)
            if progress:
                progress(len(metrics), job["steps"])

        yield report


def _sample(model: PreTrainedModel) -> str:
    """A hash of a few values of each weight, which shows when a name has come to mean another model."""
    values = torch.cat([weight.detach().flatten()[-64:].float().cpu() for weight in model.parameters()])
    return hashlib.sha256(values.numpy().tobytes()).hexdigest()[:12]
