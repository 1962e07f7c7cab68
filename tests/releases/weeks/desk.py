"""A help desk whose big model always lists the orders first. As a program, it is a container that serves it.

Each line of input lists tickets to record without the gate. It then prints what its gate did with one more.
"""

import json
import sys

from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from agentmw import Recorder
from agentmw.middleware import GateMiddleware
from agentmw.models import ScriptedModel
from agentmw.models.synthetic import new_call_id


def orders() -> str:
    """List orders."""
    return "None."


def reply(messages):
    call = {"name": "orders", "args": {}, "id": new_call_id("call")}
    return AIMessage("", tool_calls=[call]) if messages[-1].type == "human" else "Done."


def desk(policy=None):
    gate = [GateMiddleware(policy, timeout=60)] if policy else []
    return create_agent(ScriptedModel(replies=reply), [orders], middleware=gate)


def serve(agent, ticket, config):
    return agent.invoke({"messages": [f"Ticket {ticket}."]}, config)["messages"]


def attempts(name):
    """For `compare`."""
    agent = desk(name)
    return lambda seed, config: [m.name for m in serve(agent, seed, config) if m.type == "tool"] == ["orders"]


def main(store, pointer):
    control, gated = desk(), desk(pointer)
    with Recorder(store) as recorder:
        for tickets in map(json.loads, sys.stdin):
            for ticket in tickets:
                serve(control, ticket, {"callbacks": [recorder], "metadata": {"agentmw_task": f"t{ticket}"}})
            recorder.flush()
            note = serve(gated, 0, {})[1].response_metadata["gate"]
            print(json.dumps([note["decision"], note["policy"]]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
