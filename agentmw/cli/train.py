"""`agentmw train space` and `agentmw train appo`."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Annotated, Any

import typer

from agentmw import train
from agentmw.cli.config import ConfigOption
from agentmw.cli.filters import MetadataOption, SinceOption, TagOption, UntilOption, chosen
from agentmw.cli.flags import mirrors
from agentmw.cli.options import load_model
from agentmw.cli.output import JsonFlag, progress, show

SKILL_TOKENS = 2048

SeedsOption = Annotated[
    int | None,
    typer.Option(help="How many tasks there are, numbered from 0. By default the store's, or 1000."),
]


@mirrors("agentmw.train:train_space", omit=["where"])
def space(
    store: str | None = None,
    skill_model: str | None = None,
    seeds: SeedsOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    metadata: MetadataOption = None,
    tag: TagOption = None,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Teach a policy to act in chunks, from logged runs, from an environment, or from both in turn."""
    writer = load_model(skill_model, max_tokens=SKILL_TOKENS) if skill_model else None
    options["where"] = chosen(since, until, metadata, tag)
    _train(train.train_space, train.SpaceSettings, seeds, as_json, store=store, skill_model=writer, **options)


@mirrors("agentmw.train:train_appo", omit=["where"])
def appo(
    store: str | None = None,
    seeds: SeedsOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    metadata: MetadataOption = None,
    tag: TagOption = None,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Train by branching rollouts at their decisions. With logs alone, train by weighted imitation."""
    options["where"] = chosen(since, until, metadata, tag)
    _train(train.train_appo, train.AppoSettings, seeds, as_json, store=store, **options)


def _train(trainer: Callable[..., Any], kind: type, seeds: int | None, as_json: bool, **options: Any) -> None:
    from agentmw.train.job import default_settings

    options["settings"] = replace(default_settings(options.get("env")), **options["settings"])
    options["online"] = kind(**options["online"]) if options["online"] else None
    is_first = os.environ.get("RANK", "0") == "0"  # Under torchrun, only the first process prints.
    with _stages_logged() if is_first else nullcontext(), progress("training") as update:
        result = trainer(seeds=None if seeds is None else range(seeds), progress=update, **options)
    if is_first:
        show(result, as_json)


@contextmanager
def _stages_logged() -> Iterator[None]:
    logger = logging.getLogger("agentmw.train")
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
