"""`agentmw analyze`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from agentmw.cli.options import StoreOption
from agentmw.cli.output import JsonFlag, show, stdout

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
    show(report, as_json, lambda: stdout.print("\n".join(map(_printable, _lines(report)))))


def _printable(line: str) -> str:
    """Logged text must not drive the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['runs']:,} runs, {report['rounds']:,} model rounds, {report['tool_calls']:,} tool calls"
    if name := report["reward"]:
        labelled = f", {count:,} model-labelled" if (count := report["model_labelled_runs"]) else ""
        rewarded = report["rewards"][name]["runs"]
        yield f"Success ({name} above 0): {report['success']:.1%} of {rewarded:,} rewarded runs{labelled}"
    else:
        yield f"Success: unknown. Scores: {', '.join(report['rewards']) or 'none'}"
    if report["tasks"]:
        yield f"Tasks: {report['tasks']:,}, of which {report['tasks_with_mixed_rewards']:,} have mixed rewards"
    tokens = [f"{count:,} {kind}" for kind, count in report["tokens"].items() if count is not None]
    yield f"Tokens: {', '.join(tokens) or 'not logged'}"
    labels = {"run": "Seconds a run", "model": "Seconds a model call", "tool": "Seconds a tool call"}
    spreads = {"Rounds a run": report["rounds_a_run"]} | {
        labels[key]: v for key, v in report["seconds"].items()
    }
    for label, spread in spreads.items():
        yield f"{label}: " + (
            f"median {spread['median']:.4g}, 95th percentile {spread['p95']:.4g}" if spread else "not logged"
        )

    share = report["rounds_saved"] / max(1, report["rounds"])
    yield from (
        "",
        f"Chunking could save up to {report['rounds_saved']:,} rounds ({share:.1%}). The others stay because:",
    )
    yield from (f"  {count:7,}  {_BARRIERS[cause]}" for cause, count in report["not_merged"].items())
    yield f"  {report['rounds'] - report['rounds_saved'] - sum(report['not_merged'].values()):7,}  it opened its run, or its text was not logged"
    yield from (
        "",
        f"Loops (one call, with one result, three times or more): {report['loops']['runs']:,} runs",
    )
    yield from (
        f"  {loop['times']:7,}  times {loop['tool']} in run {loop['run']}"
        for loop in report["loops"]["examples"]
    )
    yield from ("", "Failing tools:" if report["failing_tools"] else "Failing tools: none")
    for tool in report["failing_tools"]:
        yield f"  {tool['failures']:7,}  of {tool['calls']:,} calls of {tool['tool']}, such as: {tool['example']}"
    yield from ("", "Recurring sequences:" if report["sequences"] else "Recurring sequences: none")
    yield from (f"  {found['runs']:7,}  runs: {' > '.join(found['tools'])}" for found in report["sequences"])
    yield from ("", "Training objectives that these runs support:")
    for objective in report["objectives"]:
        yield (
            f"  yes  {objective['objective']}"
            if objective["supported"]
            else f"  no   {objective['objective']}: {objective['reason']}"
        )
