"""Training calls whatever tool the model names, thousands of times, so no tool may act on the real world."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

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
        shared = a is b and not _only_reads(a)
    if shared:
        raise AgentmwError(
            "Training would fire live side effects: the factory returned the same environment or the same "
            "tools again. Build a new, disposable environment, with its own tools, on each call, and mark "
            "the tools that change nothing with `read_only`."
        )


def effects_in(parts: Iterable[Any]) -> Iterator[Any]:
    """The tools and environments among `parts` and inside their graphs, less those that are read-only."""
    for part in parts:
        if isinstance(part, BaseTool):
            if (part.metadata or {}).get("read_only") is not True:
                yield part
        elif inspect.isroutine(part):
            yield part
        elif isinstance(part, ToolNode):
            yield from effects_in(part.tools_by_name.values())
        elif isinstance(part, Pregel):
            yield from effects_in(node.bound for node in part.nodes.values())
        elif isinstance(part, Wrapper):
            yield from effects_in([part.inner])
        elif isinstance(part, Runnable | ToolEnvironment):
            yield from effects_in(v for v in vars(part).values() if isinstance(v, Runnable | Environment))
        elif isinstance(part, Environment) and not _only_reads(part):
            yield part


class Claims:
    """Which rollout each tool of a batch belongs to. One that two rollouts hold is live."""

    def __init__(self) -> None:
        self._owners: dict[object, tuple[object, object]] = {}

    def claim(self, effects: Iterable[Any], owner: object) -> list[str]:
        """Returns the tools' names."""
        names = []
        for effect in effects:
            body = getattr(effect, "func", None) or getattr(effect, "coroutine", None) or effect
            name = getattr(effect, "name", None) or getattr(effect, "__name__", type(effect).__name__)
            # The effect is kept, so that its id is not used again.
            holder, _ = self._owners.setdefault(body if inspect.ismethod(body) else id(body), (owner, effect))
            at_top_level = inspect.isfunction(body) and "<locals>" not in body.__code__.co_qualname
            if at_top_level or holder is not owner:
                raise AgentmwError(
                    f"Training would fire live side effects: {name!r} is not made anew for each rollout. "
                    "Make it inside the graph's factory, over disposable data, or mark it with `read_only` "
                    "if it changes nothing."
                )
            names.append(name)
        return names


def _only_reads(env: Environment) -> bool:
    return all(env.is_read_only(tool["function"]["name"]) for tool in env.tools)
