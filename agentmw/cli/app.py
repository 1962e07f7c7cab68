"""The `agentmw` command. Each command imports what it needs when it runs, so that start-up is quick."""

import sys
from importlib import metadata
from typing import Annotated

import typer

from agentmw.cli.analyze import analyze
from agentmw.cli.calibrate import calibrate
from agentmw.cli.compare import compare
from agentmw.cli.decisions import decisions
from agentmw.cli.delete import delete
from agentmw.cli.demo import demo
from agentmw.cli.dream import dream
from agentmw.cli.evolve import evolve
from agentmw.cli.export import export
from agentmw.cli.flags import MirroredCommand
from agentmw.cli.ingest import ingest
from agentmw.cli.merge import merge
from agentmw.cli.output import route_diagnostics, stderr, stdout
from agentmw.cli.passwords import Guarded
from agentmw.cli.promote import promote, releases, rollback
from agentmw.cli.replay import replay
from agentmw.cli.report import report
from agentmw.cli.run import run
from agentmw.cli.skills import skills
from agentmw.cli.train import appo, space
from agentmw.cli.train_lookahead import lookahead
from agentmw.cli.train_skills import train_skills
from agentmw.errors import AgentmwError

app = typer.Typer(cls=Guarded, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command(cls=MirroredCommand)(run)
app.command("import")(ingest)
app.command(cls=MirroredCommand)(analyze)
app.command()(export)
app.command()(delete)
train = typer.Typer(no_args_is_help=True, help="Train a policy from recorded runs or live rollouts.")
app.add_typer(train, name="train")
train.command(cls=MirroredCommand)(space)
train.command(cls=MirroredCommand)(lookahead)
train.command("skills", cls=MirroredCommand)(train_skills)
train.command(cls=MirroredCommand)(appo)
app.command(cls=MirroredCommand)(merge)
app.command(cls=MirroredCommand)(decisions)
app.command()(skills)
app.command()(replay)
app.command()(evolve)
app.command()(dream)
app.command(cls=MirroredCommand)(calibrate)
app.command(cls=MirroredCommand)(compare)
app.command()(promote)
app.command()(rollback)
app.command()(releases)
app.command(cls=MirroredCommand)(report)


def _show_version(asked: bool) -> None:
    if asked:
        stdout.print(f"agentmw {metadata.version('agentmw')}")
        raise typer.Exit


@app.callback()
def agentmw(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version)
    ] = False,
) -> None:
    """Record LangGraph agents, train policies from their runs and evolve how they search."""


def main() -> None:
    route_diagnostics()
    try:
        app(prog_name="agentmw")
    except (AgentmwError, OSError) as error:
        stderr.print(f"error: {error}")
        sys.exit(1)
