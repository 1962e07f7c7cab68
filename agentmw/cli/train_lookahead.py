"""`agentmw train lookahead`."""

import sys
from pathlib import Path
from typing import Any

import typer

from agentmw.cli.filters import MetadataOption, SinceOption, TagOption, UntilOption, chosen
from agentmw.cli.flags import mirrors
from agentmw.cli.output import JsonFlag, show, stderr, stdout
from agentmw.cli.savings import print_notes, print_savings


@mirrors("agentmw.train:train_lookahead", omit=["where"])
def lookahead(
    out: Path = Path("lookahead"),
    since: SinceOption = None,
    until: UntilOption = None,
    metadata: MetadataOption = None,
    tag: TagOption = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Learn which read-only calls the model is about to make. It needs no rewards, GPU or key."""
    from agentmw.train import train_lookahead

    options["where"] = chosen(since, until, metadata, tag)
    result = train_lookahead(out=out, confirm=_confirm if sys.stdin.isatty() else None, **options)
    show(result, as_json, lambda: _render(result))


def _confirm(tools: list[str]) -> bool:
    stderr.print(f"By their names, these tools only read: {', '.join(tools)}.")
    return typer.confirm("Is it safe to call every one of them unasked?", err=True)


def _render(result: dict[str, Any]) -> None:
    stdout.print("Learned from {conversations:,} conversations of {tasks:,} tasks.\n".format(**result))
    for tool, learned in result["tools"].items():
        stdout.print(f"{tool}, called {learned['calls']:,} times", style="bold")
        for group in learned["only_after"]:
            stdout.print(f"    only after {' or '.join(group)}")
        for name, sources in learned["arguments"].items():
            for index, source in enumerate(sources):
                stdout.print(f"    {f'{name} from' if not index else 'or'.rjust(len(name) + 5)} {source}")
    stdout.print("\nWhat decides most whether a call is made:")
    for signal in result["signals"]:
        stdout.print("{share:7.0%}  {feature}".format(**signal))
    if threshold := result["threshold"]:
        title = f"On held-out tasks, fold by fold, making each call with a chance of {threshold:.0%} or more:"
        print_savings(title, result["savings"])
    print_notes([*result["notes"], result["assumptions"]])
    stdout.print(f"\nWrote version {result['version']} to {result['out']}.")
    if threshold:
        stdout.print(f"Add LookaheadMiddleware({result['out']!r}, control=0.1) to your agent's middleware.")
