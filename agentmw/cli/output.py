"""Results go to standard output. Progress and refusals go to standard error."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]

# Markup is off, so that names and logged text are printed as they are.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def show(result: Mapping[str, Any], as_json: bool, render: Callable[[], None] | None = None) -> None:
    """Print a command's result: as JSON, by `render`, or one key a line."""
    if as_json:
        print(json.dumps(result, allow_nan=False))
    elif render:
        render()
    else:
        for key, value in result.items():
            text = f"{value:.4f}" if isinstance(value, float) else value
            stdout.print(f"{key.replace('_', ' ')}: {text}")


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `update(done, total)`. It draws a bar on a terminal, and a line for each fifth elsewhere."""
    columns = (TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=stderr, disable=not stderr.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        shown = 0

        def update(done: int, total: int) -> None:
            nonlocal shown
            bar.update(task, completed=done, total=total)
            if not stderr.is_terminal and total and (fifth := 5 * done // total) > shown:
                shown = fifth
                stderr.print(f"{label}: {done}/{total}")

        yield update
