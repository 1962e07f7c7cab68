"""`agentmw demo`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from agentmw.cli.options import DEFAULT_MODEL, ModelOption
from agentmw.cli.output import JsonFlag, progress, show, stdout


def demo(
    model: ModelOption = DEFAULT_MODEL,
    out: Annotated[
        Path | None, typer.Option(help="A new folder. By default, one under agentmw-demo/.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Only check that each stage runs.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Record a support desk, train a small model on its runs, evolve a search policy, and write a report."""
    from agentmw.demo.story import Size, run_demo

    size = Size(tickets=4, held_out_tickets=1, trees=4, held_out_trees=1) if quick else Size()
    result = run_demo(model, out or Path("agentmw-demo", time.strftime("%Y%m%d-%H%M%S")), size, progress)
    show(result, as_json, lambda: _render(result))


def _render(result: dict[str, Any]) -> None:
    teacher, training, search = result["teacher"], result["training"], result["search"]
    stdout.print(
        f"\nA rule-based teacher stood in for a production agent on {teacher['episodes']} support tickets, "
        f"at {teacher['rounds']:.1f} rounds each.\nIts {training['logged_rounds']} turns became "
        f"{training['rounds']} chunks, and {result['model']} was trained on them.\n"
    )
    desk = Table("Held-out tickets", "Model", "Solved", "Rounds", "Actions", "Seconds")
    for node in result["before"]:
        for label, row in (("untrained", result["before"][node]), ("trained", result["after"][node])):
            solved = f"{round(row['success'] * row['episodes'])} of {row['episodes']}"
            desk.add_row(
                node, label, solved, *(f"{row[key]:.1f}" for key in ("rounds", "actions", "seconds"))
            )
    stdout.print(desk)

    stdout.print(
        f"\nA search policy was evolved on recorded circle packings, then run on {search['searches']} more.\n"
    )
    searches = Table("ExplorationSupervisor", "Attempts", "Sum of radii")
    for name in ("full-grid", "evolved"):
        row = search[name]
        searches.add_row(name, f"{row['attempts']:.1f}", f"{row['seed_score']:.4f} to {row['score']:.4f}")
    stdout.print(searches)
    labels = {"evolved": "the evolved policy", "blind": "a fixed width and depth that ignores scores"}
    for name, row in search["replayed"].items():
        stdout.print(
            f"In replay, {labels[name]} keeps {row['quality']:.1%} of the gain "
            f"in {row['attempts']:.1f} attempts."
        )
    for note in search["notes"]:
        stdout.print(note)
    stdout.print(
        f"\nDone in {result['seconds']:.0f} s. The runs, adapter and policy are in {result['folder']}."
    )
    stdout.print(f"Open {result['report']} in a browser to see them.")
