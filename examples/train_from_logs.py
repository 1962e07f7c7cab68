"""Record an agent that takes one action a turn, and train a small model to take them all at once (SPACE).

    python examples/train_from_logs.py [MODEL]

The recorded agent's model is scripted, and stands in for yours. The model that is trained is real.
"""

import re
import sys
import tempfile
import uuid
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from agentmw import Recorder
from agentmw.middleware import ChunkMiddleware
from agentmw.models import LocalModel, ScriptedModel
from agentmw.runs import Store
from agentmw.train import Settings, train_space

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"


def pack(order: int) -> str:
    """Pack it."""
    return "ok"


def ship(order: int) -> str:
    """Ship it."""
    return "ok"


def bill(order: int) -> str:
    """Bill it."""
    return "ok"


TOOLS = [pack, ship, bill]


def one_at_a_time(messages):
    order = int(re.search(r"\d+", messages[0].text)[0])
    done = sum(message.type == "tool" for message in messages)
    if done == len(TOOLS):
        return "Sent."
    return AIMessage(
        "", tool_calls=[{"name": TOOLS[done].__name__, "args": {"order": order}, "id": str(done)}]
    )


with tempfile.TemporaryDirectory() as folder:
    store, adapter = Path(folder, "runs.db"), Path(folder, "adapter")

    teacher = create_agent(ScriptedModel(replies=one_at_a_time), TOOLS)
    with Recorder(store) as recorder:
        for order in range(10, 90, 4):
            run_id = uuid.uuid4()
            teacher.invoke(
                {"messages": [f"Send order {order}."]}, {"callbacks": [recorder], "run_id": run_id}
            )
            recorder.reward(run_id, 1.0)  # Yours would come from a test, a rating or a judge.

    summary = train_space(store, MODEL, adapter, settings=Settings(batch_size=2))
    print(f"{summary['logged_rounds']} logged model calls became {summary['rounds']}.")
    print(f"Loss: {summary['first_loss']:.3f} at first, {summary['held_out_loss']:.3f} on held-out runs.")

    student = create_agent(LocalModel(adapter, max_tokens=32), TOOLS, middleware=[ChunkMiddleware()])
    with Recorder(store) as recorder:
        run_id = uuid.uuid4()
        config = {"callbacks": [recorder], "run_id": run_id, "recursion_limit": 40}
        student.invoke({"messages": ["Send order 57."]}, config)
    with Store(store) as runs:
        for step in runs.get(run_id).steps:
            print("model call" if step.kind == "model" else f"    {step.name}({step.input})")
