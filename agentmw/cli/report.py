"""`agentmw report`."""

from pathlib import Path
from typing import Annotated

import typer

from agentmw.cli.options import StoreOption
from agentmw.cli.output import JsonFlag, progress, show


def report(
    store: StoreOption = "runs.db",
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    adapter: Annotated[
        list[Path] | None, typer.Option(help="A trained folder, for its training and calibration curves.")
    ] = None,
    comparison: Annotated[list[Path] | None, typer.Option(help="A file that `compare` wrote.")] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="An exploration policy to draw beside the built-in ones.")
    ] = None,
    reward: Annotated[str | None, typer.Option(help="The reward that decides success.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one HTML file, which works offline, about a store's runs and what was made of them."""
    from agentmw.report import write_report

    with progress("runs") as update:
        result = write_report(
            store,
            out,
            adapters=adapter or (),
            comparisons=comparison or (),
            policies=policy or (),
            reward=reward,
            progress=update,
        )
    show(result, as_json)
