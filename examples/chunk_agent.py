"""Three actions from one model call, in order, with a person's approval before the refund.

The model is scripted, so this runs offline. Put any chat model with tool calling in its place.
"""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agentmw.middleware import ChunkMiddleware
from agentmw.models import ScriptedModel


def cancel(order: int) -> str:
    """Cancel an order."""
    print(f"cancelled order {order}")
    return "Cancelled."


def refund(order: int) -> str:
    """Refund a cancelled order."""
    print(f"refunded order {order}")
    return "Refunded."


def notify(order: int) -> str:
    """Tell the customer that the refund is on its way."""
    print(f"notified the customer of order {order}")
    return "Sent."


def main() -> None:
    tools = [cancel, refund, notify]
    chunk = [{"name": tool.__name__, "args": {"order": 7}, "id": tool.__name__} for tool in tools]
    model = ScriptedModel(replies=[AIMessage("", tool_calls=chunk), AIMessage("Order 7 is refunded.")])
    agent = create_agent(
        model,
        tools,
        middleware=[ChunkMiddleware(max_actions=6), HumanInTheLoopMiddleware({"refund": True})],
        checkpointer=InMemorySaver(),
    )
    thread = {"configurable": {"thread_id": "ticket-1"}}

    paused = agent.invoke({"messages": [("user", "Please cancel order 7 and refund me.")]}, thread)
    (request,) = paused["__interrupt__"][0].value["action_requests"]
    print(f"approving {request['name']}({request['args']})")
    state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    print(f"{state['messages'][-1].content} ({len(model.prompts)} model calls)")


if __name__ == "__main__":
    main()
