"""The `agentmw` command. Each command imports what it needs when it runs, so that start-up is quick."""

import logging
import sys

import typer

from agentmw.cli.evolve import evolve
from agentmw.cli.output import stderr
from agentmw.cli.run import run
from agentmw.cli.replay import replay
from agentmw.cli.train import train
from agentmw.errors import AgentmwError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(run)
app.add_typer(train, name="train")
app.command()(replay)
app.command()(evolve)


@app.callback()
def agentmw() -> None:
    """Record LangGraph agents, train policies from their runs and evolve how they search."""


def main() -> None:
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING)
    try:
        app(prog_name="agentmw")
    except (AgentmwError, OSError) as error:
        stderr.print(f"error: {error}")
        sys.exit(1)
