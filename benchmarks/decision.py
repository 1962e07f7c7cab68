"""Choosing one of 16 tool calls by scoring them, against generating one, both with a warm cache.

Every trial follows the same 1,024 cached tokens with 48 that no earlier trial has seen.
"""

import copy
import json
import random
import statistics
import time
from collections.abc import Callable
from typing import Annotated, Any

import torch
import typer
from langgraph.graph import START, MessagesState, StateGraph

from agentmw import JevSpawn
from agentmw.cli.options import DEFAULT_MODEL, ModelOption
from agentmw.cli.output import JsonFlag, show
from agentmw.envs import Action, Environment, Outcome
from agentmw.messages import Message, ToolSchema
from agentmw.models import LocalModel
from agentmw.models.template import Template
from agentmw.models.weights import load_tokenizer, load_weights, pick_device

CACHED, NEW = 1024, 48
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


class Desk(Environment):
    """Free to step and fork, so that the node's time is all its own."""

    tools = SCHEMAS
    forking = "copy"

    def step(self, action: Action) -> Outcome:
        return Outcome("ok")

    def fork(self) -> "Desk":
        return Desk()


def conversations(template: Template, tools: list[ToolSchema]) -> Callable[[], list[Message]]:
    """Make conversations that share exactly CACHED tokens and then differ for NEW."""
    rng = random.Random(0)
    openers = iter(t for t in map(template.decode, zip(range(2000, 9000))) if t[0] == " " and t[1:].isalpha())

    def words(count: int) -> str:
        return "".join(f" {rng.choice(WORDS)}" for _ in range(count))

    def messages(text: str) -> list[Message]:
        return [{"role": "user", "content": f"History:{text}"}]

    empty = template.prompt(messages(""), tools)
    closing = empty[::-1].index(template.end) + 1
    history = words(CACHED - len(empty) + closing)

    def fresh() -> list[Message]:
        conversation = messages(history + next(openers) + words(NEW - closing - 1))
        assert len(template.prompt(conversation, tools)) == CACHED + NEW
        return conversation

    return fresh


def milliseconds(work: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    work(*args, **kwargs)
    return 1000 * (time.perf_counter() - start)


def main(
    model: ModelOption = DEFAULT_MODEL,
    trials: Annotated[int, typer.Option(min=1)] = 9,
    as_json: JsonFlag = False,
) -> None:
    local, plain = LocalModel(model), load_weights(model, pick_device())
    template = Template(load_tokenizer(model))
    bare, with_tools = conversations(template, []), conversations(template, SCHEMAS)
    reply_tokens = round(statistics.mean(len(template.reply({"content": call})) for call in CALLS))
    node = JevSpawn(local, lambda state: Desk(), max_rounds=1, answer=False)
    agent = StateGraph(MessagesState).add_node("act", node).add_edge(START, "act").compile()

    def ids(messages: list[Message]) -> torch.Tensor:
        return torch.tensor([template.prompt(messages)], device=plain.device)

    with torch.no_grad():
        warm = plain(ids(bare())[:, :CACHED], use_cache=True).past_key_values

    def generate() -> float:
        limits = {"min_new_tokens": reply_tokens, "max_new_tokens": reply_tokens}
        return milliseconds(plain.generate, ids(bare()), past_key_values=copy.deepcopy(warm), **limits)

    arms = {
        "generate_ms": generate,
        "score_ms": lambda: milliseconds(local.score, bare(), CALLS),
        "node_ms": lambda: milliseconds(agent.invoke, {"messages": with_tools()}),
    }
    # The arms take turns, so that a drift in the machine's speed falls on all. The first turn warms them.
    times = [{name: arm() for name, arm in arms.items()} for _ in range(trials + 1)][1:]
    medians = {name: statistics.median(trial[name] for trial in times) for name in arms}
    cost = local.score(bare(), CALLS).cost
    result = {
        "cached_tokens": cost.cached_tokens,
        "prompt_tokens": cost.input_tokens,
        "call_tokens": reply_tokens,
        **medians,
        "score_speedup": medians["generate_ms"] / medians["score_ms"],
        "node_speedup": medians["generate_ms"] / medians["node_ms"],
    }
    show(result, as_json)


if __name__ == "__main__":
    typer.run(main)
