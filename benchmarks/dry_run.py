"""A dry run's estimates against the job that follows, each in a process of its own.

The logs are conversations at the demo's shop. The environment is the trail of benchmarks/appo.py, with a
small model that has learned only the form of its replies. Times are CPU seconds, so set
OMP_NUM_THREADS=1. They cover the steps, and not loading or tokenising.
"""

import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import typer
from appo_task import Trail, demonstration, examples_of
from scratch import make_model, texts_of

from agentmw.cli.options import DEFAULT_MODEL
from agentmw.cli.output import JsonFlag, show
from agentmw.demo.lookahead import record
from agentmw.models.folders import load_tokenizer
from agentmw.models.text.template import Template
from agentmw.train import AppoSettings, Settings, train_appo, train_space
from agentmw.train.engine import loop, trainable


def novice(folder: Path) -> Path:
    episodes = [demonstration(seed) for seed in range(160)]
    blank = make_model(folder / "blank", [text for episode in episodes for text in texts_of(episode)])
    template = Template(load_tokenizer(blank))
    settings = Settings(full_weights=True, batch_size=1, learning_rate=5e-3, checkpoint_every=1000)
    recipe = loop.Imitation([examples_of(episode, template) for episode in episodes], settings)
    model = trainable.load_base(blank, settings)
    loop.train(model, template.tokenizer, recipe, settings, folder / "novice", base=blank)
    return folder / "novice"


def measure(trainer: Any, options: dict[str, Any], dry_run: bool) -> dict[str, float]:
    time.perf_counter = time.process_time
    result = trainer(dry_run=dry_run, **options)
    counted = "generated_tokens" if "env" in options else "tokens"
    if dry_run:
        return {"tokens": result[counted], "seconds": result["seconds"], "memory_gib": result["memory_gib"]}
    rows = [json.loads(line) for line in (options["out"] / "metrics.jsonl").read_text().splitlines()]
    return {
        "tokens": sum(row[counted] for row in rows),
        "seconds": sum(row["seconds"] for row in rows),
        "memory_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


def apart(*arguments: Any) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def compare(trainer: Any, **options: Any) -> dict[str, Any]:
    estimated, real = apart(trainer, options, True), apart(trainer, options, False)
    errors = {name: round(estimated[name] / real[name] - 1, 3) for name in real}
    return {"estimated": estimated, "real": real, "error": errors}


def main(model: str = DEFAULT_MODEL, conversations: int = 20, as_json: JsonFlag = False) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record(store := folder / "runs.db", range(conversations))
        logs = {"store": store, "model": model, "imitate_all": True, "settings": Settings(batch_size=2)}
        trail = {"store": None, "model": novice(folder), "env": Trail, "seeds": range(200)}
        online = AppoSettings(steps=12, tasks=4, updates=2, max_rounds=6, max_tokens=24)
        result = {
            "logs": compare(train_space, out=folder / "logs", **logs),
            "rollouts": compare(train_appo, out=folder / "rollouts", online=online, **trail),
        }
    show(result, as_json)


if __name__ == "__main__":
    typer.run(main)
