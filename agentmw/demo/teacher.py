"""Rules that stand in for a production agent. They read only the conversation, and act once a turn."""

import re

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from agentmw.demo.desk import REMEDIES
from agentmw.models import ScriptedModel
from agentmw.runs.record import new_id


def teacher() -> ScriptedModel:
    return ScriptedModel(name="rule-based teacher", replies=_next_action)


def _next_action(messages: list[BaseMessage]) -> AIMessage:
    (order,) = re.findall(r"A\d+", messages[0].text)
    results = [message.text for message in messages if isinstance(message, ToolMessage)]
    plan: list[tuple[str, dict[str, str]]] = [("lookup", {"order_id": order})]
    if results:
        state, customer = results[0].split(", customer ")
        remedy = next(actions for (_, needed), actions in REMEDIES.items() if needed == state)
        plan += [(action, {"order_id": order}) for action in remedy]
        plan += [("notify", {"customer_id": customer}), ("resolve", {})]
    name, args = plan[len(results)]
    return AIMessage("", tool_calls=[ToolCall(name=name, args=args, id=new_id())])
