"""Hold a model's next reply to the actions that an environment allows now."""

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable

from agentmw.chunks.rules import check_limit
from agentmw.envs.protocol import Environment
from agentmw.errors import AgentmwError
from agentmw.models.chat import ChatModel
from agentmw.models.grammar import Legal


def bind_legal(
    model: BaseChatModel, env: Environment, *, max_actions: int = 6
) -> Runnable[LanguageModelInput, AIMessage]:
    """The model with the environment's tools bound, for one reply, whose first call is legal at present.

    Later calls are only well-formed. Where no action is legal any more, the model is free to answer.
    """
    if not isinstance(model, ChatModel):
        raise AgentmwError(
            f"{type(model).__name__} cannot be held to legal actions. Use a LocalModel or a ServedModel."
        )
    if (actions := env.legal_actions()) is None:
        raise AgentmwError(
            "The environment does not list its legal actions, so a reply cannot be held to them. "
            "Give it a `legal_actions` method, or let the model write freely."
        )
    legal = Legal([(action.tool, action.args) for action in actions], check_limit(max_actions))
    return model.bind_tools(list(env.tools), legal=legal if actions else None)
