"""How often int8, and llama.cpp's Q8_0, make the same first choice as float32 on logged decisions.

A decision is a logged tool call that directly follows a customer's message. The first 500 with distinct
messages are taken, in logged order. The prompt is the whole policy, every tool's whole schema and that one
message: earlier turns are left out. The candidates are each tool with the logged call's arguments, and every
arm ranks them by the trie rule. "fast" was developed on tau2-bench's telecom logs, and not on these.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from decision_llamacpp import LlamaCpp, gguf_file
from decision_retail import LOGS, Decision, candidates, read_decisions

from agentmw.models import LocalModel
from agentmw.models.folders import load_tokenizer
from agentmw.models.text.template import Template

ARMS = ("full", "q8_0", "fast")

Score = Callable[[Decision], list[float]]


def ours(model: str, precision: str, policy: dict[str, Any], tools: list[dict[str, Any]]) -> Score:
    local = LocalModel(model, device="cpu", precision=precision)
    return lambda decision: local.score([policy, decision.message], candidates(tools, decision), tools=tools)


def theirs(model: str, weights: Path, policy: dict[str, Any], tools: list[dict[str, Any]]) -> Score:
    template = Template(load_tokenizer(model))
    llama = LlamaCpp(weights, len(template.prompt([policy], tools)) + 1024, flash=False)

    def score(decision: Decision) -> list[float]:
        replies = [template.reply(candidate) for candidate in candidates(tools, decision)]
        return llama.score(template.prompt([policy, decision.message], tools), replies)

    return score


def scores(arm: str, options: argparse.Namespace, folder: Path) -> np.ndarray:
    """[decision, tool] log-probabilities. Each row is saved at once, and is never computed again."""
    policy, tools, decisions = read_decisions(options.logs)
    path = folder / f"{Path(options.model).name}.{options.logs.name}.{arm}.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    if due := decisions[len(rows) : options.decisions]:
        if arm == "q8_0":
            score = theirs(options.model, gguf_file(options.model, arm, folder), policy, tools)
        else:
            score = ours(options.model, arm, policy, tools)
        with path.open("a") as file:
            for decision in due:
                rows.append(list(score(decision)))
                print(json.dumps(rows[-1]), file=file, flush=True)
    return np.array(rows[: options.decisions])


def compared(logprobs: np.ndarray, exact: np.ndarray) -> dict[str, float]:
    return {
        "same_first_choice": (logprobs.argmax(1) == exact.argmax(1)).mean(),
        "mean_logprob_error": np.abs(logprobs - exact).mean(),
        "mean_total_variation": np.abs(np.exp(logprobs) - np.exp(exact)).sum(1).mean() / 2,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--decisions", type=int, default=500)
    parser.add_argument("--arms", nargs="*", choices=ARMS[1:], default=ARMS[1:], help="beside float32")
    parser.add_argument("--logs", type=Path, default=LOGS, help="chat JSONL with tools, in a .jsonl.gz")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the baseline's weights and all scores")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.decisions < 1:
        parser.error("--decisions must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        exact = scores("full", options, folder)
        arms = {arm: compared(scores(arm, options, folder), exact) for arm in options.arms}
    _, tools, _ = read_decisions(options.logs)
    ranked = np.sort(exact, axis=1)
    result = {
        "decisions": len(exact),
        "first_choices": Counter(tools[at]["function"]["name"] for at in exact.argmax(1)),
        "median_lead": np.median(ranked[:, -1] - ranked[:, -2]),
    }
    print(json.dumps(result | arms, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
