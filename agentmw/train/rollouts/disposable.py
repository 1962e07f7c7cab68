"""Training calls whatever tool the model names, thousands of times, so no tool may act on the real world."""

from agentmw.envs.protocol import Environment
from agentmw.envs.tools import ToolEnvironment
from agentmw.envs.wrapper import Wrapper
from agentmw.errors import AgentmwError


def core_of(env: Environment) -> Environment:
    while isinstance(env, Wrapper):
        env = env.inner
    return env


def require_apart(a: Environment, b: Environment) -> None:
    """Refuse two environments from one factory unless nothing that one does can reach the other."""
    a, b = core_of(a), core_of(b)
    if isinstance(a, ToolEnvironment) and isinstance(b, ToolEnvironment):
        shared = a.shares_effects_with(b)
    else:
        shared = a is b and not all(a.is_read_only(tool["function"]["name"]) for tool in a.tools)
    if shared:
        raise AgentmwError(
            "Training would fire live side effects: the factory returned the same environment or the same "
            "tools again. Build a new, disposable environment, with its own tools, on each call, and mark "
            "the tools that change nothing with `read_only`."
        )
