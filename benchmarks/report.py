"""What a report of many runs costs to write and to use. It needs Playwright, and chromium on PATH.

A run is a support ticket: a 2,000-character system prompt, 2 to 8 tool calls whose results are 500
characters of random words, and a reply. The command has a process of its own, and start-up is counted.
"""

import argparse
import random
import resource
import shutil
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from agentmw.cli.output import show
from agentmw.messages import tool_call
from agentmw.runs import Cost, Run, Step, Store
from agentmw.runs.queries import groups
from agentmw.runs.rows import Batch, Encoder

RNG = random.Random(0)
WORDS = ["".join(RNG.choices(string.ascii_lowercase, k=RNG.randint(2, 9))) for _ in range(3000)]


def prose(length):
    return " ".join(RNG.choices(WORDS, k=length // 5))[:length]


def ticket(number, system):
    run = Run(task=f"ticket-{number}", rewards={"reward": RNG.random() < 0.7}, meta={"status": "done"})
    messages = [system, {"role": "user", "content": f"Order A{number}: {prose(120)}"}]

    def add(kind, name, input, output, cost, **fields):
        last = run.steps[-1] if run.steps else None
        fields |= {"parent": last.id, "started_at": last.started_at + last.cost.seconds} if last else {}
        run.steps.append(Step(kind=kind, name=name, input=input, output=output, cost=cost, **fields))

    def reply(**fields):
        message, cost = {"role": "assistant", **fields}, Cost(RNG.uniform(0.5, 2), 400 * len(messages), 30)
        add("model", "agent", {"messages": list(messages)}, message, cost)
        messages.append(message)

    for turn in range(RNG.randint(2, 8)):
        name, arguments, id, result = RNG.choice(WORDS[:12]), {"order": f"A{number}"}, f"c{turn}", prose(500)
        reply(content="", tool_calls=[tool_call(name, arguments, id)])
        add("tool", name, arguments, result, Cost(RNG.uniform(0.05, 0.4)), call_id=id)
        messages.append({"role": "tool", "content": result, "tool_call_id": id})
    reply(content=prose(200))
    return run


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write(folder, runs):
    system = {"role": "system", "content": prose(2000)}
    with Store(folder / "runs.db") as store:
        for numbers in groups(range(runs)):
            batch = Batch()
            for number in numbers:
                batch.add_run(ticket(number, system), Encoder())
            store.write(batch)
    command = [sys.executable, "-m", "agentmw", "report"]
    seconds = timed(lambda: subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL))
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "write_seconds": seconds,
        "write_cpu_seconds": used.ru_utime + used.ru_stime,
        "peak_memory_mb": used.ru_maxrss * 1024 / 1e6,
        "store_mb": (folder / "runs.db").stat().st_size / 1e6,
        "report_mb": (folder / "report.html").stat().st_size / 1e6,
    }


def use(report, runs):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.set_default_timeout(300_000)

        def go(name):
            page.goto(f"{report.as_uri()}#{name}")
            page.wait_for_selector(f'main[data-shown="#{name}"]')

        def find():
            page.fill("input", f"ticket-{runs - 1}")
            page.get_by_text("1 run, page 1 of 1").wait_for()

        return {
            "open_seconds": timed(lambda: go("overview")),
            "list_seconds": timed(lambda: go("runs")),
            "filter_seconds": timed(find),
            "show_run_seconds": timed(lambda: go(f"run/{runs - 1}")),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--runs", type=int, default=10_000)
    options = parser.parse_args()
    if not shutil.which("chromium"):
        parser.error("There is no chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        written = write(Path(folder), options.runs)
        show(
            {"runs": options.runs, **written, **use(Path(folder, "report.html"), options.runs)}, options.json
        )


if __name__ == "__main__":
    main()
