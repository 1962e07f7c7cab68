"""SPACE from logs alone: regroup recorded runs into chunks, and imitate the better ones."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from agentmw.errors import AgentmwError, require_extra, require_positive
from agentmw.models.template import Template
from agentmw.runs import Store
from agentmw.train.batches import Example
from agentmw.train.regroup import Chunk, regroup
from agentmw.train.selection import Selection, select
from agentmw.train.settings import Settings


@dataclass(frozen=True)
class Prepared:
    """All that training needs from the store."""

    runs: list[list[Example]]
    summary: dict[str, Any]


def train_space(
    store: str | os.PathLike[str],
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    reward: str | None = None,
    imitate_all: bool = False,
    max_actions: int = 6,
    stepwise: bool = False,
    settings: Settings | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Train a LoRA adapter that `LocalModel(out)` loads, and return what was done."""
    require_extra("local", "torch", "transformers", "peft", purpose="Training")
    require_positive(max_actions=max_actions)
    with Store(store, create=False) as opened:
        selection = select(opened, reward, imitate_all)

    from agentmw.models import weights
    from agentmw.train import loop, output, trainable

    base, folder, settings = os.fspath(model), Path(out).resolve(), settings or Settings()
    output.claim(folder)
    template = Template(weights.load_tokenizer(base))
    network = trainable.load_base(base, settings)
    prepared = prepare(selection, template, max_actions, stepwise, weights.context_length(network))

    def summarize(metrics: list[dict[str, float]]) -> dict[str, Any]:
        losses, tenth = [row["loss"] for row in metrics], max(1, len(metrics) // 10)
        ends = {"first_loss": fmean(losses[:tenth]), "last_loss": fmean(losses[-tenth:])}
        return {**prepared.summary, "steps": len(metrics), **ends}

    chosen = {
        "reward": reward,
        "imitate_all": imitate_all,
        "max_actions": max_actions,
        "stepwise": stepwise,
        **asdict(settings),
    }
    trained = loop.train(
        network,
        template.tokenizer,
        loop.Imitation(prepared.runs, settings),
        settings,
        folder,
        base=base,
        record={"method": "space", "settings": chosen},
        progress=progress,
        finish=lambda _, metrics: {"summary": summarize(metrics)},
    )
    return {"version": trained.version, **summarize(trained.metrics)}


def prepare(
    selection: Selection, template: Template, max_actions: int, stepwise: bool, context: int | None
) -> Prepared:
    """Tokenise each chunk as the policy will meet it. One that cannot be learned is counted, never cut."""
    runs: list[list[Example]] = []
    skipped: Counter[str] = Counter()
    sizes: list[int] = []
    for chunks, weight in zip(regroup(selection.runs, max_actions, stepwise), selection.weights, strict=True):
        examples = []
        for chunk in chunks:
            example = _example(chunk, weight, template, context)
            if isinstance(example, str):
                skipped[example] += 1
            else:
                examples.append(example)
                sizes += [] if chunk.inner else [len(chunk.reply.get("tool_calls", ()))]
        if examples:
            runs.append(examples)
    if not runs:
        causes = "; ".join(f"{count} x {cause}" for cause, count in skipped.items())
        raise AgentmwError(f"No turn can be trained on ({causes}). Use other runs or another model.")
    summary = {
        "runs": len(runs),
        "baselines": dict(selection.baselines),
        "runs_left_out": dict(selection.left_out),
        "logged_rounds": sum(map(len, selection.runs)),
        "rounds": len(sizes),
        "actions": sum(sizes),
        "rounds_left_out": dict(skipped),
    }
    return Prepared(runs, summary)


def _example(chunk: Chunk, weight: float, template: Template, context: int | None) -> Example | str:
    """The example, or why there is none."""
    if any(not isinstance(call["function"]["arguments"], dict) for call in chunk.reply.get("tool_calls", ())):
        return "the reply has a malformed call"
    try:
        example = Example(template.prompt(chunk.prompt, chunk.tools), template.reply(chunk.reply), weight)
    except AgentmwError as error:
        return str(error)
    if context and len(example.inputs) >= context:
        return f"longer than the model's context of {context} tokens"
    return example
