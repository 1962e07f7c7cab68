"""How import scales: time and peak memory at ten times the input, and time against only parsing the JSON.

The logs are generated: support conversations of 20 steps with a shared system prompt and tools, as chat
JSONL and as OTLP spans. Each measurement is a fresh process, and its time leaves out Python's imports.
Secrets are redacted, as by default. The baseline is `json.loads` on each line.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS_A_RUN = 20
WORDS = ["the", "your", "order", "flight", "seat", "refund", "please", "thanks", "change", "would", "today"]
SYSTEM = {"role": "system", "content": "Follow the shop's policy on refunds and changes. " * 30}
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("find", "edit")
]


def conversation(rng):
    """Twelve replies and eight tool calls."""

    def prose():
        return " ".join(rng.choices(WORDS, k=30))

    messages = [SYSTEM]
    for _ in range(4):
        order = f"A-{rng.getrandbits(40)}"
        messages.append({"role": "user", "content": f"{prose()} {order}"})
        for name in ("find", "edit"):
            function = {"name": name, "arguments": json.dumps({"order_id": order})}
            call = {"id": f"call_{rng.getrandbits(64):x}", "type": "function", "function": function}
            items = [
                {"sku": rng.getrandbits(30), "price": rng.randrange(900), "state": "sent"} for _ in range(8)
            ]
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(items)})
        messages.append({"role": "assistant", "content": prose()})
    return messages


def as_chat(messages, rng):
    return {"messages": messages, "tools": TOOLS, "reward": rng.randrange(2)}


def as_otlp(messages, rng):
    """OpenInference spans. As in real traces, each model span repeats its whole prompt."""

    def flat(prefix, message):
        yield from (
            (f"{prefix}.message.{key}", message[key])
            for key in ("role", "content", "tool_call_id")
            if message.get(key)
        )
        for call in message.get("tool_calls", ()):
            yield f"{prefix}.message.tool_calls.0.tool_call.id", call["id"]
            yield from (
                (f"{prefix}.message.tool_calls.0.tool_call.function.{k}", v)
                for k, v in call["function"].items()
            )

    trace, spans = f"{rng.getrandbits(128):032x}", []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            pairs = [("openinference.span.kind", "LLM"), *flat("llm.output_messages.0", message)]
            pairs += [pair for i in range(index) for pair in flat(f"llm.input_messages.{i}", messages[i])]
        elif message["role"] == "tool":
            name = messages[index - 1]["tool_calls"][0]["function"]["name"]
            pairs = [
                ("openinference.span.kind", "TOOL"),
                ("tool.name", name),
                ("output.value", message["content"]),
            ]
        else:
            continue
        start = (1_790_000_000 + index) * 10**9
        span = {"traceId": trace, "spanId": f"{index:016x}", "name": message["role"]}
        times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**8)}
        spans.append(
            {**span, **times, "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in pairs]}
        )
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def measure(path):
    from agentmw.logs import import_logs

    def parse():
        with path.open(encoding="utf-8") as lines:
            for line in lines:
                json.loads(line)

    def timed(work):
        wall, cpu = time.perf_counter(), time.process_time()
        result = work()
        return time.perf_counter() - wall, time.process_time() - cpu, result

    baselines = [timed(parse) for _ in range(2)]
    wall, cpu, imported = timed(lambda: import_logs(path, path.with_suffix(".db"), strict=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    baselines += [timed(parse) for _ in range(2)]
    parse_wall, parse_cpu = (statistics.median(times[i] for times in baselines) for i in (0, 1))
    return {
        "steps": imported.model_calls + imported.tool_calls,
        "file_mb": path.stat().st_size / 1e6,
        "seconds": wall,
        "cpu_seconds": cpu,
        "peak_mib": peak,
        "parse_seconds": parse_wall,
        "times_parsing": wall / parse_wall,
        "times_parsing_cpu": cpu / parse_cpu,
    }


def scale(write, steps):
    sizes = []
    for count in (steps // 10, steps):
        with tempfile.TemporaryDirectory() as folder:
            path, rng = Path(folder) / "logs.jsonl", random.Random(0)
            with path.open("w", encoding="utf-8") as file:
                for _ in range(count // STEPS_A_RUN):
                    file.write(json.dumps(write(conversation(rng), rng)) + "\n")
            sizes.append(json.loads(subprocess.check_output([sys.executable, __file__, "--measure", path])))
            assert sizes[-1]["steps"] == count
    small, large = sizes
    growth = {key: large[key] / small[key] for key in ("seconds", "cpu_seconds", "peak_mib")}
    return {"small": small, "large": large, "growth_at_10x": growth}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--steps", type=int, default=1_000_000, help="in the larger file; a multiple of 200")
    parser.add_argument("--format", choices=["chat", "otlp"], default="chat")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure)))
        return
    result = scale({"chat": as_chat, "otlp": as_otlp}[options.format], options.steps)
    if options.json:
        print(json.dumps(result))
        return
    for section, figures in result.items():
        print(f"{section}: " + ", ".join(f"{key} {round(value, 2):,}" for key, value in figures.items()))


if __name__ == "__main__":
    main()
