"""`agentmw decisions`."""

from typing import Annotated, Any

import typer

from agentmw.cli.flags import mirrors
from agentmw.cli.output import JsonFlag, progress, show, stdout


@mirrors("agentmw.train:score_decisions")
def decisions(
    runs: Annotated[list[str] | None, typer.Option("--run")] = None, as_json: JsonFlag = False, **options: Any
) -> None:
    """Find where logged runs made their decisions, and store each token's score."""
    from agentmw.train import score_decisions

    with progress("scoring") as update:
        result = score_decisions(runs=runs or None, progress=update, **options)

    def render() -> None:
        for scored in result["decisions"]:
            stdout.print(f"{scored['run']} (by {scored['ranked_by']})")
            for token in scored["top"]:
                stdout.print(f"  {token['score']:6.2f}  {token['text']!r} after {token['after']!r}")
        show({key: value for key, value in result.items() if key != "decisions"}, as_json=False)

    show(result, as_json, render)
