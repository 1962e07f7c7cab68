"""Decisions from tau2-bench's retail logs: which of its 15 tools to call after a customer's message.

A decision is a logged call that directly follows such a message. Earlier turns are left out of its prompt.
"""

import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from decision import best_of, clock, medians
from decision_floor import attention, products
from decision_llamacpp import LlamaCpp, baselines
from training import DATA, read_records

from agentmw.messages import plain_messages, plain_tools, tool_call
from agentmw.models import LocalModel

LOGS = DATA / "logs" / "tau2" / "retail.jsonl.gz"
PRECISIONS = ("full", "fast")


class Decision(NamedTuple):
    message: dict[str, Any]
    call: dict[str, Any]


def read_decisions(logs: Path) -> tuple[dict[str, Any], list[dict[str, Any]], list[Decision]]:
    """The policy, the tools, and the decisions in logged order, without repeated messages."""
    records, found = read_records(logs), {}
    for record in records:
        for before, after in pairwise(plain_messages(record["messages"])):
            if before["role"] == "user" and after.get("tool_calls"):
                found.setdefault(before["content"], Decision(before, after["tool_calls"][0]))
    return records[0]["messages"][0], plain_tools(records[0]["tools"]), list(found.values())


def candidates(tools: list[dict[str, Any]], decision: Decision) -> list[dict[str, Any]]:
    """Each tool, with the logged call's arguments."""
    arguments = decision.call["function"]["arguments"]
    return [
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [tool_call(tool["function"]["name"], arguments, "a")],
        }
        for tool in tools
    ]


def timing(model: str, trials: int, logs: Path, folder: Path) -> dict[str, Any]:
    """With the whole policy and tools. Cold is one trial, on the first decision, with nothing cached."""
    policy, tools, decisions = read_decisions(logs)
    ours = {name: LocalModel(model, device="cpu", precision=name) for name in PRECISIONS}
    theirs, fast = baselines(model, ["q8_0"], 4608, folder), ours["fast"]
    template, cache = fast._template, fast._engine.cache

    def score(local: LocalModel, decision: Decision) -> Any:
        return partial(local.score, [policy, decision.message], candidates(tools, decision), tools=tools)

    def generate(llama: LlamaCpp, decision: Decision) -> Any:
        call = template.reply({"content": "", "tool_calls": [decision.call]})
        return partial(llama.generate, template.prompt([policy, decision.message], tools), len(call))

    makers = {name: partial(score, local) for name, local in ours.items()}
    makers |= {name: partial(generate, llama) for name, llama in theirs.items()}
    cold = medians({name: partial(make, decisions[0]) for name, make in makers.items()}, 1, warm_ups=0)
    cold_tokens = cache.computed
    # The decisions differ in length, so each arm's time is its mean over the same ones.
    chosen = decisions[1 : 1 + trials]
    rows = [medians({n: partial(make, d) for n, make in makers.items()}, 1, warm_ups=0) for d in chosen]
    warm = {name: fmean(row[name] for row in rows) for name in rows[0]}
    tokens = round((cache.computed - cold_tokens) / trials)

    with tempfile.TemporaryDirectory() as scratch:
        prefix = fast.save_prefix(path := Path(scratch, "prefix"), [policy], tools=tools)
        cache.clear()
        first = score(fast, decisions[0])
        cold |= medians({"fast_from_file": lambda: lambda: (fast.load_prefix(path), first())}, 1, warm_ups=0)
        file_mb = path.stat().st_size / 1e6
    floors = {f"{name}_products": partial(products, local, tokens) for name, local in ours.items()}
    warm |= medians(floors | {"attention": partial(attention, fast, tokens, prefix)}, 3, warm_ups=1)
    floors = {f"{name}_products": partial(products, local, cold_tokens) for name, local in ours.items()}
    cold |= medians(floors, 1, warm_ups=0)
    for times in (cold, warm):
        times |= {f"{name}_speedup": best_of(times, "q8_0") / times[f"{name}_{clock()}"] for name in ours}
    call_tokens = fmean(len(template.reply({"content": "", "tool_calls": [d.call]})) for d in chosen)
    sizes = {"prefix_tokens": prefix, "warm_tokens": tokens, "call_tokens": call_tokens, "file_mb": file_mb}
    return {**sizes, "cold": cold, "warm": warm}
