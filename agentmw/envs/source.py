"""Where a node gets its environment. Live environments stay out of graph state."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from agentmw.envs.protocol import Environment
from agentmw.envs.tools import ToolEnvironment, ToolLike, WithState
from agentmw.envs.wrapper import core_of
from agentmw.errors import AgentmwError

EnvSource: TypeAlias = Sequence[ToolLike] | Environment | Callable[[Any], Environment]


def prepare(source: EnvSource) -> Environment | Callable[[Any], Environment]:
    """Check a source and read its tools' schemas, once, when a node is built."""
    if isinstance(source, Sequence) and not isinstance(source, str):
        return ToolEnvironment(source)
    if isinstance(source, Environment) or callable(source):
        return source
    raise AgentmwError(
        f"Expected a list of tools, an Environment, or a function from the graph's state to an Environment, "
        f"but got {type(source).__name__}. Put a single tool in a list, and open a game with `make_env`."
    )


def resolve(source: EnvSource, state: Any) -> Environment:
    """The environment to act on in this state. The node never closes it."""
    prepared = prepare(source)
    env = prepared if isinstance(prepared, Environment) else prepared(state)
    if not isinstance(env, Environment):
        raise AgentmwError(
            f"The environment function returned {type(env).__name__}, not an Environment. "
            "Wrap tools in `ToolEnvironment`, or pass them as a list."
        )
    return WithState(env, state) if isinstance(core_of(env), ToolEnvironment) else env
