"""`agentmw train`."""

from pathlib import Path
from typing import Annotated

import typer

from agentmw.cli.options import ModelOption, StoreOption
from agentmw.cli.output import JsonFlag, progress, show
from agentmw.train.settings import Settings

train = typer.Typer(no_args_is_help=True, help="Train a policy from recorded runs.")


@train.command()
def space(
    store: StoreOption,
    model: ModelOption,
    out: Annotated[Path, typer.Option(help="A new folder for the adapter.")],
    reward: Annotated[
        str | None, typer.Option(help="The reward to learn from. By default 'reward', or the only one.")
    ] = None,
    imitate_all: Annotated[bool, typer.Option("--imitate-all", help="Ignore rewards.")] = False,
    max_actions: Annotated[int, typer.Option(help="The most actions to merge into one chunk.")] = 6,
    stepwise: Annotated[
        bool, typer.Option("--stepwise", help="Also learn to go on from inside a chunk.")
    ] = False,
    epochs: Annotated[int, typer.Option(help="Passes over the runs.")] = Settings.epochs,
    batch_size: Annotated[int, typer.Option(help="Runs in one step.")] = Settings.batch_size,
    learning_rate: Annotated[float, typer.Option(help="AdamW's peak rate.")] = Settings.learning_rate,
    rank: Annotated[int, typer.Option(help="The adapter's rank.")] = Settings.rank,
    seed: int = Settings.seed,
    as_json: JsonFlag = False,
) -> None:
    """Regroup runs into chunks of actions, and train a LoRA adapter on the better ones."""
    from agentmw.train import train_space

    settings = Settings(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, rank=rank, seed=seed
    )
    with progress("training") as update:
        result = train_space(
            store,
            model,
            out,
            reward=reward,
            imitate_all=imitate_all,
            max_actions=max_actions,
            stepwise=stepwise,
            settings=settings,
            progress=update,
        )
    show(result, as_json)
