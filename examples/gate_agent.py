"""Put a small policy in front of the big model. It takes the turns that it is sure of.

    python examples/gate_agent.py [MODEL]

The big model is scripted, and stands in for yours. The small policy is a real model, trained on its logs.
"""

import re
import sys
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from agentmw import Recorder
from agentmw.evaluate import calibrate
from agentmw.middleware import GateMiddleware
from agentmw.models import ScriptedModel
from agentmw.train import Settings, train_space

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"


def track(order: int) -> str:
    """Find it."""
    return "In transit."


def cancel(order: int) -> str:
    """Stop it."""
    return "Cancelled."


def answer(messages):
    question, last = messages[0].text, messages[-1]
    if last.type == "tool":
        return last.text
    if not (order := re.search(r"\d+", question)):
        return "Let me ask a colleague."
    name = "cancel" if "Cancel" in question else "track"
    return AIMessage("", tool_calls=[{"name": name, "args": {"order": int(order[0])}, "id": "1"}])


big, tools = ScriptedModel(replies=answer), [track, cancel]

with tempfile.TemporaryDirectory() as folder:
    store, adapter = Path(folder, "runs.db"), Path(folder, "adapter")

    agent = create_agent(big, tools)
    with Recorder(store) as recorder:
        for order in range(10, 90, 2):
            question = f"Where is order {order}?" if order % 3 else f"Cancel order {order}."
            agent.invoke({"messages": [question]}, {"callbacks": [recorder]})

    # The gate is judged against the logged turns, so the policy learns single actions and not chunks.
    train_space(
        store, MODEL, adapter, imitate_all=True, max_actions=1, hold_out=0.35, settings=Settings(batch_size=2)
    )
    # 14 held-out tasks can vouch for an error rate of 0.2. The default of 0.05 needs 59.
    summary = calibrate(adapter, store, error=0.2, reserved=["cancel"])
    print(summary["closed"] or f"Above {summary['threshold']:.2f}, it takes {summary['taken']:.0%} of turns.")

    # Any decision but "taken" leaves the turn to the big model. The policy never answers in words.
    agent = create_agent(big, tools, middleware=[GateMiddleware(adapter)])
    for question in ("Where is order 57?", "Cancel order 31.", "Do you sell gift vouchers?"):
        replies = [m for m in agent.invoke({"messages": [question]})["messages"] if m.type == "ai"]
        print(question, [reply.response_metadata["gate"]["decision"] for reply in replies])
