"""Read a report without a browser, and make the runs and files that go into one."""

import base64
import gzip
import json
import re

from agentmw.messages import tool_call
from agentmw.runs import Step, Store
from agentmw.train.rollouts.options import METADATA
from agentmw.train.rollouts.record import Cut, Rollout, SampledTurn
from agentmw.train.rollouts.recording import add_branch, as_run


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


def rolled_out(text="Hi"):
    """A rollout of 2 stars with two branches, the second of which failed, and a rollout that was dropped."""

    def turns(*replies):
        said = [{"role": "user", "content": text}]
        for each in replies:
            message = {"role": "assistant", "content": each}
            yield SampledTurn(said, [], [1], [2, 3], [0.0, 0.0], message)
            said = [*said, message, {"role": "user", "content": f"After {each}"}]

    parent = Rollout(7, [*turns("a", "b")], 2, False, task={text: text}, rewards={"stars": 2})
    runs = [
        as_run(parent),
        as_run(Rollout(7, [*turns("x")], 0, False, ending="failure", failure=text, dropped=True)),
    ]
    add_branch(runs[0], Cut(parent, 0, 1), Rollout(7, [*turns("c", "d")], 5, True))
    add_branch(runs[0], Cut(parent, 1, 0), Rollout(7, [*turns("a", text)], 0, False, failure=text))
    for run in runs:
        run.meta["metadata"] = {"step": 3, "split": "training", METADATA: {"menu": False}}
    return runs


def with_metrics(folder, *rows):
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return folder
