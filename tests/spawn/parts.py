"""Small worlds and models for the search's tests."""

from typing import ClassVar

from langchain_core.messages import AIMessage, ToolMessage

from agentmw.envs import Action, Copyable, Outcome, read_only
from agentmw.models import ScriptedModel

THREAD = {"configurable": {"thread_id": "1"}}


def schema(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


class Lock(Copyable):
    """Won by typing `code`, and lost by typing anything in `traps`. The log is shared by all forks."""

    task = "Open the lock."
    tools: ClassVar = [schema("press", key={"type": "string"})]

    def __init__(self, code="ba", keys="abcd", traps=()):
        self.code, self.keys, self.traps, self.typed = code, keys, traps, ""
        log = self.log = []
        self.note = lambda event: log.append(event)

    def legal_actions(self):
        return [Action("press", {"key": key}) for key in self.keys]

    def step(self, action):
        self.typed += action.args["key"]
        self.note(self.typed)
        won = self.typed == self.code
        return Outcome(f"typed {self.typed}", done=won or self.typed in self.traps, won=won)


def label(candidate):
    """A call's tool and argument values, or a reply's text."""
    if "tool_calls" not in candidate:
        return candidate["content"]
    function = candidate["tool_calls"][0]["function"]
    return " ".join([function["name"], *map(str, function["arguments"].values())])


def says(*replies):
    return [AIMessage(reply) for reply in replies]


def liking(weights, **options):
    """A model with fixed tastes."""
    return ScriptedModel(weigh=lambda messages, candidate: weights.get(label(candidate), 1.0), **options)


def following(*plan, replies=lambda messages: "All done."):
    """A model that is sure of the plan's next call, and then of replying."""

    def weigh(messages, candidate):
        done = sum(message["role"] == "tool" for message in messages)
        if done >= len(plan):
            return 1.0 if "tool_calls" in candidate else 1e4
        return 1e4 if plan[done].startswith(label(candidate).partition("{")[0]) else 1.0

    return ScriptedModel(weigh=weigh, replies=replies)


def desk(log, before_refund=lambda: None):
    def lookup(order_id: str) -> str:
        """Show an order."""
        log.append(f"lookup {order_id}")
        return '{"payment_id": "P7", "total": 12.5}'

    def refund(payment_id: str) -> str:
        """Pay the money back."""
        before_refund()
        log.append(f"refund {payment_id}")
        return "refunded"

    return [read_only(lookup), refund]


def results(state):
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]


def summary(state):
    return next(s for m in reversed(state["messages"]) if (s := m.response_metadata.get("jevspawn")))
