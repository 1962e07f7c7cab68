"""`agentmw promote`, `rollback` and `releases`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from agentmw.cli.output import JsonFlag, show, stdout

PointerArgument = Annotated[
    str, typer.Argument(help="A folder, postgresql://host/database#name, or an fsspec URL. Nodes follow it.")
]


def promote(
    pointer: PointerArgument,
    candidate: Annotated[str, typer.Argument(help="A trained folder or an exploration policy.")],
    comparison: Annotated[Path, typer.Option(help="What `compare` wrote.")] = Path("comparison.json"),
    as_json: JsonFlag = False,
) -> None:
    """Move a pointer to a candidate whose comparison passed."""
    from agentmw import evaluate

    _moved(evaluate.promote(pointer, candidate, comparison), as_json)


def rollback(pointer: PointerArgument, as_json: JsonFlag = False) -> None:
    """Move a pointer back to the release before."""
    from agentmw import evaluate

    _moved(evaluate.rollback(pointer), as_json)


def releases(pointer: PointerArgument, as_json: JsonFlag = False) -> None:
    """List what a pointer has named, and why."""
    from agentmw import evaluate

    found = evaluate.releases(pointer)

    def render() -> None:
        for release in found:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(release["promoted_at"]))
            state = (
                "in use" if release["in_use"] else "rolled back" if release["rolled_back_at"] else "earlier"
            )
            why = (release["evidence"] or {}).get("verdict", "The baseline of the next.")
            stdout.print(f"{release['version']}  {when}  {state:11}  {why}")

    show({"releases": found}, as_json, render)


def _moved(result: dict[str, Any], as_json: bool) -> None:
    now, before = (
        f"version {result[key]}" if result[key] else "no release" for key in ("version", "previous")
    )
    text = f"{result['pointer']} names {now}. It named {before}. Runs that begin from now on follow it."
    show(result, as_json, lambda: stdout.print(text))
