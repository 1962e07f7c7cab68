"""`agentmw train appo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agentmw.cli.live import with_rollouts
from agentmw.cli.options import ModelOption
from agentmw.cli.output import JsonFlag, progress
from agentmw.cli.training import report, with_settings
from agentmw.train.appo.settings import AppoSettings


@with_settings()
@with_rollouts(
    AppoSettings,
    variant="Branch by the Branching Score, by entropy alone, or not at all.",
    rollouts="Rollouts of one task in a step, branches included.",
    branches="Branches from each initial rollout.",
    future_weight="How much a token's future value scales its advantage.",
    max_actions="The most calls of one reply that run.",
)
def appo(
    model: ModelOption,
    out: Annotated[Path, typer.Option(help="A new folder for the adapter.")],
    store: Annotated[str | None, typer.Option(help="Logged runs: a SQLite file or a database URL.")] = None,
    reward: Annotated[
        str | None, typer.Option(help="The reward to learn from. By default 'reward', or the only one.")
    ] = None,
    imitate_all: Annotated[bool, typer.Option("--imitate-all", help="Ignore the logged rewards.")] = False,
    ratios: Annotated[
        bool,
        typer.Option("--ratios", help="The logged replies were sampled, with the logged log-probabilities."),
    ] = False,
    hold_out: Annotated[float, typer.Option(help="The share of tasks that is only evaluated.")] = 0.1,
    as_json: JsonFlag = False,
    **shared: Any,
) -> None:
    """Train by branching rollouts at their decisions. With logs alone, train by weighted imitation."""
    from agentmw.train import train_appo

    with progress("training") as update:
        result = train_appo(
            store,
            model,
            out,
            reward=reward,
            imitate_all=imitate_all,
            ratios=ratios,
            hold_out=hold_out,
            progress=update,
            **shared,
        )
    report(result, as_json)
