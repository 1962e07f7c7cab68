"""Choosing one of 16 tool calls by scoring them, against llama.cpp generating one, both with a warm cache.

Every trial follows the same 1,024 cached tokens with 48 that no earlier trial has seen. The baseline needs
`pip install llama-cpp-python gguf`. With `--random`, the weights are random and of Qwen3-4B's shape, the
baseline is transformers, and nothing is needed but torch, transformers and peft.
"""

import argparse
import copy
import json
import math
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel, Qwen3Config

sys.path.append(str(Path(__file__).parents[1]))  # a GPU machine may have the clone and no install

from agentmw.models.engine.jobs import Sampling
from agentmw.models.engine.scheduler import engine_for

CACHED, NEW, CALL_TOKENS = 1024, 48, 22
TOOLS = ["get_order", "cancel_order", "refund_order", "track_order"]
ORDERS = ["A1042", "B2317", "C5589", "D7760"]
CALLS = [
    json.dumps({"name": tool, "arguments": {"order_id": order}}, separators=(",", ":"))
    for tool in TOOLS
    for order in ORDERS
]
PARAMETERS = {"type": "object", "properties": {"order_id": {"enum": ORDERS}}, "required": ["order_id"]}
SCHEMAS = [{"type": "function", "function": {"name": tool, "parameters": PARAMETERS}} for tool in TOOLS]
WORDS = ["order", "late", "box", "week", "please", "help", "send", "money", "door", "item", "back", "today"]
QWEN3_4B = {
    "vocab_size": 151936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}

CPU = torch.device("cpu")

Arm = Callable[[], Callable[[], Any]]
"""Prepares one trial, and gives the work to be timed."""


def medians(
    arms: Mapping[str, Arm], trials: int, device: torch.device = CPU, warm_ups: int = 2
) -> dict[str, float]:
    def clocks() -> tuple[float, float]:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter(), time.process_time()

    def timed(work: Callable[[], Any]) -> list[float]:
        start, _, end = clocks(), work(), clocks()
        return [1000 * (b - a) for a, b in zip(start, end, strict=True)]

    # The arms take turns, so that a drift in the machine's speed falls on all.
    times = [{name: timed(arm()) for name, arm in arms.items()} for _ in range(warm_ups + trials)][warm_ups:]
    return {
        f"{name}_{unit}": statistics.median(trial[name][at] for trial in times)
        for name in arms
        for at, unit in enumerate(("ms", "cpu_ms"))
    }


def baselines(plain: PreTrainedModel, prompt: Callable[[], list[int]], tokens: int) -> dict[str, Arm]:
    """Plain transformers generating one call, and the floor of any pass: reading every weight once."""
    with torch.no_grad():
        warm = plain(torch.tensor([prompt()[:CACHED]], device=plain.device), use_cache=True).past_key_values
    # In one block, or a GPU would be timed on launching a kernel for each tensor.
    weights = torch.cat([weight.detach().flatten() for weight in plain.parameters()])

    def generate() -> Callable[[], Any]:
        ids = torch.tensor([prompt()], device=plain.device)
        limits = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False}
        return partial(plain.generate, ids, past_key_values=copy.deepcopy(warm), **limits)

    return {"generate": generate, "read_weights": lambda: weights.sum}


def ratios(times: Mapping[str, float], names: list[str], unit: str) -> dict[str, float]:
    """For each arm: how many times faster than transformers at its best, and how many times the floor."""
    generate = min(times[f"generate_{unit}"], times.get(f"generate_cudnn_{unit}", math.inf))
    floor = times[f"read_weights_{unit}"]
    return {f"{name}_speedup": generate / times[f"{name}_{unit}"] for name in names} | {
        f"{name}_weight_reads": times[f"{name}_{unit}"] / floor for name in names
    }


def with_cudnn(arm: Arm) -> Arm:
    """The engine turns cuDNN's attention off for the process. This gives a baseline torch's default back."""

    def timed(work: Callable[[], Any]) -> None:
        torch.backends.cuda.enable_cudnn_sdp(True)
        work()
        torch.backends.cuda.enable_cudnn_sdp(False)

    return lambda: partial(timed, arm())


def adapted(plain: PreTrainedModel) -> PreTrainedModel:
    """A copy under a random adapter of the trainers' default rank, loaded as a trained one would be."""
    from peft import LoraConfig, get_peft_model

    from agentmw.models.lora import apply_adapter

    adapter = get_peft_model(copy.deepcopy(plain), LoraConfig(r=16, target_modules="all-linear"))
    for name, weight in adapter.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=1e-3)
    with tempfile.TemporaryDirectory() as folder:
        adapter.save_pretrained(folder)
        return apply_adapter(adapter.unload(), folder)


def on_random_weights(shape: Mapping[str, Any] = QWEN3_4B, trials: int = 9) -> dict[str, Any]:
    """The scorer with and without CUDA graphs, in bfloat16 on a GPU."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    with device:
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        plain = AutoModelForCausalLM.from_config(Qwen3Config(**shape), dtype=dtype).eval()
    eager, graphs = (engine_for(copy.deepcopy(plain), 2**30, cuda_graphs=on) for on in (False, True))
    trained = engine_for(adapted(plain), 2**30, cuda_graphs=True)
    graphs.drafted = 0  # random weights repeat themselves, which would flatter drafts
    rng, vocabulary = random.Random(0), range(plain.config.vocab_size)
    history, openers = rng.choices(vocabulary, k=CACHED), iter(vocabulary)

    def prompt() -> list[int]:
        return [*history, next(openers), *rng.choices(vocabulary, k=NEW - 1)]

    # As CALLS tokenise: an opening, a fork among tools, 11 tokens to the fork among values, and a tail.
    calls = [[0] * 3 + [tool] * 11 + [value] * (CALL_TOKENS - 14) for tool in range(4) for value in range(4)]
    arms = baselines(plain, prompt, CALL_TOKENS)
    arms |= {
        "generate_cudnn": with_cudnn(arms["generate"]),
        "generate_graphs": lambda: partial(
            graphs.run, [Sampling(prompt(), lambda reply: len(reply) == CALL_TOKENS)]
        ),
        "score": lambda: partial(eager.score, prompt(), calls),
        "graphs": lambda: partial(graphs.score, prompt(), calls),
        "graphs_adapter": lambda: partial(trained.score, prompt(), calls),
    }
    times, last = medians(arms, trials, device), prompt()
    pairs = zip(eager.score(last, calls)[0], graphs.score(last, calls)[0], strict=True)
    return {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
        "parameters": plain.num_parameters(),
        "captured": device.type == "cuda" and graphs.network.captures and trained.network.captures,
        "largest_logprob_difference": max(abs(a - b) for a, b in pairs),
        **times,
        **ratios(times, ["score", "graphs", "graphs_adapter"], "ms"),
    }


def on_pretrained(model: str, trials: int, folder: Path) -> dict[str, Any]:
    import decision_llamacpp
    from decision_floor import attention, products
    from langgraph.graph import START, MessagesState, StateGraph

    from agentmw import JevSpawn
    from agentmw.envs import Action, Copyable, Outcome
    from agentmw.models import LocalModel

    class Desk(Copyable):
        """Free to step and fork, so that the node's time is all its own."""

        tools = SCHEMAS

        def step(self, action: Action) -> Outcome:
            return Outcome("ok")

    ours = {name: LocalModel(model, device="cpu", precision=name) for name in ("full", "fast")}
    theirs, template = (
        decision_llamacpp.baselines(model, ["q8_0", "f16"], 2048, folder),
        ours["fast"]._template,
    )
    bare, with_tools = conversations(template, []), conversations(template, SCHEMAS)
    tokens = round(statistics.mean(len(template.reply({"content": call})) for call in CALLS))
    node = JevSpawn(ours["fast"], lambda state: Desk(), max_rounds=1, answer=False)
    agent = StateGraph(MessagesState).add_node("act", node).add_edge(START, "act").compile()
    ours["fast"].score(bare(), CALLS)
    before = ours["fast"]._engine.cache.computed
    cost = ours["fast"].score(bare(), CALLS).cost
    computed = ours["fast"]._engine.cache.computed - before

    arms: dict[str, Arm] = {"node": lambda: partial(agent.invoke, {"messages": with_tools()})}
    for name, local in ours.items():
        arms[name] = lambda local=local: partial(local.score, bare(), CALLS)
        arms[f"{name}_products"] = partial(products, local, computed)
    for name, llama in theirs.items():
        arms[name] = lambda llama=llama: partial(llama.generate, template.prompt(bare()), tokens)
    times = medians(arms | {"attention": partial(attention, ours["fast"], computed, CACHED)}, trials)
    return {
        "cached_tokens": cost.cached_tokens,
        "prompt_tokens": cost.input_tokens,
        "computed_tokens": computed,
        "call_tokens": tokens,
        **times,
        "speedup": {
            kind: {name: best_of(times, kind) / times[f"{name}_{clock()}"] for name in (*ours, "node")}
            for kind in ("q8_0", "f16")
        },
    }


def best_of(times: Mapping[str, float], kind: str) -> float:
    """llama.cpp's time, with flash attention or without."""
    return min(times[f"{kind}_{clock()}"], times[f"{kind}_flash_{clock()}"])


def conversations(template: Any, tools: list[dict[str, Any]]) -> Callable[[], list[dict[str, Any]]]:
    """Make conversations that share exactly CACHED tokens and then differ for NEW."""
    rng = random.Random(0)
    openers = iter(t for t in map(template.decode, zip(range(2000, 9000))) if t[0] == " " and t[1:].isalpha())

    def words(count: int) -> str:
        return "".join(f" {rng.choice(WORDS)}" for _ in range(count))

    def messages(text: str) -> list[dict[str, Any]]:
        return [{"role": "user", "content": f"History:{text}"}]

    empty = template.prompt(messages(""), tools)
    closing = empty[::-1].index(template.end) + 1
    history = words(CACHED - len(empty) + closing)

    def fresh() -> list[dict[str, Any]]:
        conversation = messages(history + next(openers) + words(NEW - closing - 1))
        assert len(template.prompt(conversation, tools)) == CACHED + NEW
        return conversation

    return fresh


def drafting(model: str, trials: int, chosen: list[str]) -> dict[str, Any]:
    """LocalModel's greedy replies with and without drafted tokens. The prompt is cached in both."""
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    from agentmw.models import LocalModel

    def cancel(order: str) -> list[Any]:
        calls = [{"name": tool, "args": {"order_id": order}, "id": tool} for tool in TOOLS[1:3]]
        results = [ToolMessage("ok", tool_call_id=call["id"]) for call in calls]
        return [HumanMessage(f"Cancel and refund {order}."), AIMessage("", tool_calls=calls), *results]

    code = "def mean(xs):\n    total = 0\n    for x in xs:\n        total += x\n    return total / len(xs)\n"
    local = LocalModel(model, max_tokens=40)
    cases = {
        "calls": partial(
            local.bind_tools(SCHEMAS, tool_choice="any").invoke,
            [*cancel(ORDERS[0]), *cancel(ORDERS[1]), cancel(ORDERS[2])[0]],
        ),
        "code": partial(
            local.invoke, f"Rename xs to values. Reply with the code only.\n```python\n{code}```"
        ),
        "prose": partial(local.invoke, "Why is the sky blue?"),
    }
    cases = {case: cases[case] for case in chosen or cases}
    for ask in cases.values():
        ask(max_tokens=2)
    engine: Any = local._engine
    texts: dict[str, set[str]] = {case: set() for case in cases}

    def reply(case: str, drafted: int) -> None:
        engine.drafted = drafted
        message = cases[case]()
        texts[case].add(message.content or str([(c["name"], c["args"]) for c in message.tool_calls]))

    arms = {
        f"{case}_{name}": partial(partial, reply, case, drafted)
        for case in cases
        for name, drafted in (("plain", 0), ("drafted", engine.drafted))
    }
    times, unit = medians(arms, trials, engine.model.device, warm_ups=0), clock(engine.model.device)
    speedups = {f"{c}_speedup": times[f"{c}_plain_{unit}"] / times[f"{c}_drafted_{unit}"] for c in cases}
    return {**times, **speedups, "replies": {case: sorted(seen) for case, seen in texts.items()}}


def clock(device: torch.device = CPU) -> str:
    """On one CPU thread, CPU time is the time taken, without the noise of whatever else is running."""
    return "cpu_ms" if device.type == "cpu" and torch.get_num_threads() == 1 else "ms"


def measure(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    if options.random:
        return on_random_weights(trials=options.trials)
    if options.drafts is not None:
        return drafting(options.model, options.trials, options.drafts)
    if options.threads:
        from decision_threads import threads

        return threads(options.model, options.trials)
    if options.retail:
        from decision_retail import LOGS, timing

        return timing(options.model, options.trials, options.logs or LOGS, folder)
    return on_pretrained(options.model, options.trials, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--trials", type=int, default=9)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--gguf", type=Path, help="a folder that keeps the baseline's weights between runs")
    parser.add_argument("--logs", type=Path, help="tau2-bench's retail runs, as chat JSONL in a .jsonl.gz")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--retail", action="store_true", help="time a real prompt, warm and cold")
    instead.add_argument("--threads", action="store_true", help="time eight callers against one")
    instead.add_argument("--random", action="store_true", help="use random weights of Qwen3-4B's shape")
    instead.add_argument(
        "--drafts",
        nargs="*",
        choices=["calls", "code", "prose"],
        help="time generation with and without drafts",
    )
    options = parser.parse_args()
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    if options.random and not torch.cuda.is_available():
        parser.error("--random needs a CUDA device with 40 GB")
    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.gguf or Path(scratch)).mkdir(parents=True, exist_ok=True)
        result = measure(options, folder)
    result |= {"threads": torch.get_num_threads(), "load": [load, os.getloadavg()[0]]}
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
