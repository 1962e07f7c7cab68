"""`agentmw compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from agentmw.cli.flags import Positional, mirrors
from agentmw.cli.output import JsonFlag, progress, show, stdout

NOT_PASSED = 3
"""1 is an error, and 2 a malformed command line."""
FORMS = {"tokens": ",.0f", "dollars": ",.4f"}
CAVEATS = {
    "agreement": "Agreement is with the logged replies. It is not success.",
    "attainment": "Attainment is the share of a tree's best gain that was found. Rounds are attempts.",
}


@mirrors("agentmw.evaluate:compare")
def compare(
    baseline: Positional,
    candidate: Positional,
    out: Path = Path("comparison.json"),
    episodes: Annotated[int, typer.Option(min=1, max=10**6, help="With --env or --agent: tasks.")] = 300,
    seed: Annotated[int, typer.Option(min=0, help="The first task's seed. The others count up.")] = 10_000,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help=f"Exit with {NOT_PASSED} if the candidate does not pass.")
    ] = False,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Run two configurations on the same held-out tasks, and judge the second against the first."""
    from agentmw import evaluate

    seeds = range(seed, seed + episodes)
    with progress("tasks") as update:
        result = evaluate.compare(baseline, candidate, out=out, seeds=seeds, progress=update, **options)
    del result["results"]
    show(result, as_json, lambda: render(result))
    if exit_code and not result["passed"]:
        raise typer.Exit(NOT_PASSED)


def render(result: dict[str, Any]) -> None:
    is_single = result["tasks"] == 1
    title = "1 task" if is_single else f"Mean of {result['tasks']:,} tasks"
    table = Table(title, "Baseline", "Candidate", "Difference", "95% interval")
    for name, figure in result["figures"].items():
        form = ".1%" if name == result["measure"] else FORMS.get(name, ",.2f")
        low, high = figure["interval"]
        means = (f"{figure[side]:{form}}" for side in ("baseline", "candidate"))
        interval = "unknown" if is_single else f"{low:+{form}} to {high:+{form}}"
        table.add_row(name, *means, f"{figure['difference']:+{form}}", interval)
    stdout.print(table)
    if caveat := CAVEATS.get(result["measure"]):
        stdout.print(caveat)
    for note in result["notes"]:
        stdout.print(note)
    stdout.print(f"{'Passed' if result['passed'] else 'Not passed'}. {result['verdict']}")
