"""`agentmw decisions`."""

from typing import Annotated

import typer

from agentmw.cli.options import StoreOption
from agentmw.cli.output import JsonFlag, progress, show, stdout


def decisions(
    store: StoreOption,
    model: Annotated[str, typer.Option(help="A Hugging Face name, or a model's or adapter's folder.")],
    before: Annotated[
        str | None, typer.Option(help="An earlier checkpoint of the model. Without one, entropy ranks.")
    ] = None,
    run: Annotated[list[str] | None, typer.Option(help="A run's id. By default, every run.")] = None,
    top: Annotated[int, typer.Option(help="How many decisions to mark in each run.")] = 3,
    as_json: JsonFlag = False,
) -> None:
    """Find where logged runs made their decisions, and store each token's Branching Score."""
    from agentmw.train import score_decisions

    with progress("scoring") as update:
        result = score_decisions(store, model, before=before, runs=run or None, top=top, progress=update)

    def render() -> None:
        for scored in result["decisions"]:
            stdout.print(f"{scored['run']} (by {scored['ranked_by']})")
            for token in scored["top"]:
                stdout.print(f"  {token['score']:6.2f}  {token['text']!r} after {token['after']!r}")
        show({key: value for key, value in result.items() if key != "decisions"}, as_json=False)

    show(result, as_json, render)
