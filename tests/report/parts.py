"""Read a report with or without a browser, and make the runs and files that go into one."""

import base64
import gzip
import json
import re
from contextlib import contextmanager

from agentmw.messages import tool_call
from agentmw.runs import Step, Store


def unpacked(report, part="summary"):
    (text,) = re.findall(f'id="{part}">([^<]*)<', report.read_text(encoding="utf-8"))
    return json.loads(gzip.decompress(base64.b64decode(text)))


def stored(path, *runs):
    with Store(path) as store:
        for run in runs:
            store.add(run)
    return path


def reply(request, text="", calls=(), **fields):
    output = {"role": "assistant", "content": text, "tool_calls": [tool_call(*call) for call in calls]}
    prompt = {"messages": [{"role": "user", "content": request}]}
    return Step(**{"kind": "model", "name": "model", "input": prompt, "output": output} | fields)


def with_metrics(folder, *rows):
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return folder


@contextmanager
def watched(tab, report):
    faults = []
    listeners = {
        "console": lambda message: faults.append(message.text),
        "pageerror": lambda error: faults.append(error),
        "request": lambda asked: asked.url == report.as_uri() or faults.append(asked.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    try:
        yield Viewer(tab, report)
    finally:
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
    assert not faults, faults


class Viewer:
    def __init__(self, page, report):
        self.page, self.report = page, report

    def open(self, name):
        self.page.goto(f"{self.report.as_uri()}#{name}")
        self.wait(name)

    def wait(self, name):
        self.page.wait_for_selector(f'main[data-shown="#{name}"]')

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def tiles(self):
        return dict(zip(self.texts(".tile span"), self.texts(".tile b"), strict=True))

    def card(self, title):
        return self.page.locator(f'.card:has(h2:has-text("{title}"))').first

    def rows(self, title):
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        return self.card(title).locator("tbody tr").evaluate_all(cells)

    def traces(self, title):
        return self.card(title).locator(".chart").evaluate("chart => JSON.parse(JSON.stringify(chart.data))")

    def named(self, title):
        return {trace["name"]: trace for trace in self.traces(title) if "name" in trace}
