"""`agentmw analyze`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from agentmw.cli.options import StoreOption
from agentmw.cli.output import JsonFlag, show, stdout

_SECONDS = {"run": "Seconds a run", "model": "Seconds a model call", "tool": "Seconds a tool call"}
_BARRIERS = {
    "answer": "the reply called no tool",
    "user": "the user spoke first",
    "argument": "an argument needed a result",
    "failure": "the call before it failed",
    "conversation": "it was in another conversation",
    "size": "the chunk was full",
}


def analyze(
    store: StoreOption,
    reward: Annotated[
        str | None, typer.Option(help="Which reward means success, if runs have several.")
    ] = None,
    max_actions: Annotated[int, typer.Option(help="The most tool calls in one chunk.")] = 6,
    as_json: JsonFlag = False,
) -> None:
    """Report what the runs hold, what chunking could save, and what they can train."""
    from agentmw import logs
    from agentmw.runs import Store

    with Store(store, create=False) as opened:
        report = logs.analyze(opened.runs(), reward=reward, max_actions=max_actions)
    show(report, as_json, lambda: stdout.print("\n".join(map(printable, _lines(report)))))


def printable(line: str) -> str:
    """Logged text must not drive the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)


def _overview(report: dict[str, Any]) -> Iterator[str]:
    yield "{runs:,} runs, {rounds:,} model rounds, {tool_calls:,} tool calls".format(**report)
    if name := report["reward"]:
        labelled = f", {count:,} model-labelled" if (count := report["model_labelled_runs"]) else ""
        rewarded = report["rewards"][name]["runs"]
        yield f"Success ({name} above 0): {report['success']:.1%} of {rewarded:,} rewarded runs{labelled}"
    else:
        yield f"Success: unknown. Scores: {', '.join(report['rewards']) or 'none'}"
    if report["tasks"]:
        yield "Tasks: {tasks:,}, of which {tasks_with_mixed_rewards:,} have mixed rewards".format(**report)
    tokens = [f"{count:,} {kind}" for kind, count in report["tokens"].items() if count is not None]
    yield f"Tokens: {', '.join(tokens) or 'not logged'}"
    spreads = {"Rounds a run": report["rounds_a_run"]}
    spreads |= {label: report["seconds"][key] for key, label in _SECONDS.items()}
    for label, spread in spreads.items():
        figures = (
            "median {median:.4g}, 95th percentile {p95:.4g}".format(**spread) if spread else "not logged"
        )
        yield f"{label}: {figures}"


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield from _overview(report)
    saved, rounds, loops = report["rounds_saved"], report["rounds"], report["loops"]
    kept = {_BARRIERS[cause]: count for cause, count in report["not_merged"].items()}
    kept["it opened its run, or its text was not logged"] = rounds - saved - sum(kept.values())
    sections = {
        f"Chunking could save up to {saved:,} rounds ({saved / max(1, rounds):.1%}). Why the others stay": [
            f"{count:7,}  {cause}" for cause, count in kept.items()
        ],
        f"Loops (the same call and result three times or more), in {loops['runs']:,} runs": [
            "{times:7,}  times {tool} in run {run}".format(**loop) for loop in loops["examples"]
        ],
        "Failing tools": [
            "{failures:7,}  of {calls:,} calls of {tool}, such as: {example}".format(**tool)
            for tool in report["failing_tools"]
        ],
        "Recurring sequences": [
            f"{found['runs']:7,}  runs: {' > '.join(found['tools'])}" for found in report["sequences"]
        ],
        "Training objectives that these runs support": [
            ("    yes  {objective}" if item["supported"] else "     no  {objective}: {reason}").format(**item)
            for item in report["objectives"]
        ],
    }
    for title, lines in sections.items():
        yield from ("", f"{title}:", *lines) if lines else ("", f"{title}: none")
