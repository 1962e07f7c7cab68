"""Record a real create_agent loop that follows a script."""

import uuid

from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from agentmw import Recorder
from agentmw.models import ScriptedModel


def find(order: str) -> str:
    """Look up an order."""
    return f"Déjà paid by C{order[1:]}9"


def refund(order: str) -> str:
    """Refund an order."""
    return "ok"


def notify(customer: str) -> str:
    """Email a customer."""
    return "sent"


TOOLS = [find, refund, notify]
SYSTEM = "You run a desk."


def calls(*actions):
    parts = [(tool, {"customer" if tool == "notify" else "order": value}) for tool, value in actions]
    return AIMessage("", tool_calls=[{"name": n, "args": args, "id": str(uuid.uuid4())} for n, args in parts])


def record(store, order, actions, *, task=None, model=None, middleware=(), **rewards):
    model = model or ScriptedModel(replies=[*(calls(action) for action in actions), "Done."])
    agent, run_id = create_agent(model, TOOLS, system_prompt=SYSTEM, middleware=middleware), uuid.uuid4()
    with Recorder(store) as recorder:
        config = {"callbacks": [recorder], "run_id": run_id, "metadata": {"agentmw_task": task}}
        agent.invoke({"messages": [f"Help with {order}."]}, config)
        for name, value in rewards.items():
            recorder.reward(str(run_id), value, name=name)
