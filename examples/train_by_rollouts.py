"""Train a small model inside your own LangGraph agent, from rewards alone (APPO).

    python examples/train_by_rollouts.py [MODEL]

Nothing is scripted. The task is one decision, so four steps can teach it. A real one takes far more.
To train in a game instead, pass `env="textarena:LightsOut-v0"`.
"""

import sys
import tempfile
from pathlib import Path

from langgraph.graph import START, MessagesState, StateGraph

from agentmw import ChunkExecutor
from agentmw.train import AppoSettings, Settings, train_appo
from agentmw.train.rollouts import GraphRollouts

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"


@GraphRollouts
def desk(model, seed):
    """Called for each rollout. The tools are made here, so that training touches nothing live."""
    done = []

    def refund(order: int) -> str:
        """Pay it back."""
        done.append(("refund", order))
        return "ok"

    def replace(order: int) -> str:
        """Send another."""
        done.append(("replace", order))
        return "ok"

    tools = [refund, replace]
    caller = model.bind_tools(tools, tool_choice="any")
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [caller.invoke(state["messages"])]})
    graph.add_node("tools", ChunkExecutor(tools))
    graph.add_edge(START, "model").add_edge("model", "tools")

    # No prompt says that this shop replaces broken goods. Only the reward does.
    question = {"messages": [("user", f"Order {seed} arrived broken.")]}
    return graph.compile(), question, lambda state: done == [("replace", seed)]


with tempfile.TemporaryDirectory() as folder:
    summary = train_appo(
        None,  # A store of logged runs here would give the tasks, and a starting policy.
        MODEL,
        Path(folder, "adapter"),
        env=desk,
        seeds=range(10, 90),
        online=AppoSettings(steps=4, tasks=2, updates=2, rollouts=8, branches=1, max_tokens=12),
        settings=Settings(learning_rate=1e-3),
    )
print(f"{summary['rollouts']} rollouts, of which {summary['branches']} branched from others.")
print(f"Held-out success went from {summary['starting_success']:.0%} to {summary['held_out_success']:.0%}.")
