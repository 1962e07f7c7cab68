"""Promotions that need no real comparison, and an agent that shows which release its gate has."""

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

from agentmw.evaluate import compare, promote
from agentmw.middleware import GateMiddleware
from agentmw.models import ScriptedModel
from tests.gate.parts import sure
from tests.train.logs import TOOLS, calls

REQUEST = {"messages": ["Help."]}


def passed(baseline, candidate, out="comparison.json"):
    def agent(name):
        return lambda seed, config: RunnableLambda(lambda _: 1).invoke(seed, config)

    assert compare(baseline, candidate, agent=agent, seeds=[0], margin=0.9, out=out)["passed"]
    return out


def ship(pointer, candidate):
    return promote(pointer, candidate, passed(pointer, candidate))


def small(folder):
    """Is sure of the first call, and leaves the answer to the big model."""
    return ScriptedModel(replies=lambda m: sure(calls(("find", "A1")) if len(m) < 2 else AIMessage("?")))


def gated_agent(policy, load=small, checkpointer=None, **options):
    big = ScriptedModel(replies=lambda m: calls(("find", "A1")) if len(m) < 2 else "Done.")
    gate = GateMiddleware(policy, load=load, timeout=60, **options)
    return create_agent(big, TOOLS, middleware=[gate], checkpointer=checkpointer)


def first_turn(agent, config=None):
    """The gate's decision, and the version that made it."""
    messages = agent.invoke(REQUEST, config)["messages"]
    assert messages[-1].text == "Done."
    note = messages[1].response_metadata["gate"]
    return note["decision"], note["policy"]
