"""Training calls whatever tool the model names, thousands of times, so no tool may act on the real world."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from agentmw.chunks.executor import ChunkExecutor
from agentmw.envs.protocol import Environment
from agentmw.envs.tools import ToolEnvironment
from agentmw.envs.wrapper import Wrapper
from agentmw.errors import AgentmwError

_STATE_ONLY = "langchain.agents.middleware.todo"
"""Its tool is one function in every agent, but writes only to the graph's own state."""


def effects_in(parts: Iterable[Any]) -> Iterator[Any]:
    """The tools and environments among `parts` and inside them, less those that are read-only."""
    waiting, seen = list(parts), {}
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, BaseTool):
            if (part.metadata or {}).get("read_only") is not True:
                yield part
        elif inspect.isroutine(part):
            yield part
        elif isinstance(part, ToolNode):
            waiting += part.tools_by_name.values()
        elif isinstance(part, Pregel):
            waiting += [node.bound for node in part.nodes.values()]
        elif isinstance(part, ChunkExecutor) and not isinstance(part.source, Environment):
            waiting += _named_by(part.source)
        elif isinstance(part, Wrapper):
            waiting.append(part.inner)
        elif isinstance(part, Runnable | ToolEnvironment):
            waiting += _among(vars(part).values(), Runnable, Environment)
        elif isinstance(part, Environment) and not _only_reads(part):
            yield part
            waiting += _among(vars(part).values(), Environment)  # A user's own wrapper is new each time.


def _among(values: Iterable[Any], *kinds: type) -> list[Any]:
    """The values of these kinds, and those in a list or a dictionary among the values."""
    found: list[Any] = []
    for value in values:
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        found += [item for item in items if isinstance(item, kinds)]
    return found


def _named_by(source: Callable[..., Any]) -> list[Any]:
    """What a function from the state to an environment could return. No callback tells of its steps."""
    if inspect.isfunction(source):
        names = inspect.getclosurevars(source)
        if found := _among([*names.nonlocals.values(), *names.globals.values()], Environment, BaseTool):
            return found
    raise AgentmwError(
        "Training cannot tell whether the environment that a function gives ChunkExecutor is disposable. "
        "Make the environment inside the graph's factory, and pass it to ChunkExecutor itself."
    )


class Claims:
    """Which rollout each tool of a batch belongs to. One that two rollouts hold is live."""

    def __init__(self) -> None:
        self._owners: dict[object, tuple[object, object]] = {}

    def claim(self, effects: Iterable[Any], owner: object) -> list[str]:
        """Returns the tools' names."""
        names = []
        for effect in effects:
            body = _body(effect)
            name = getattr(effect, "name", None) or getattr(effect, "__name__", type(effect).__name__)
            # The effect is kept, so that its id is not used again.
            holder, _ = self._owners.setdefault(body if inspect.ismethod(body) else id(body), (owner, effect))
            at_top_level = inspect.isfunction(body) and "<locals>" not in body.__code__.co_qualname
            if (at_top_level or holder is not owner) and getattr(body, "__module__", None) != _STATE_ONLY:
                raise AgentmwError(
                    f"Training would fire live side effects: {name!r} is not made anew for each rollout. "
                    "Make it inside the factory, over disposable data, or mark it with `read_only` if it "
                    "changes nothing."
                )
            names.append(name)
        return names


def _body(effect: Any) -> Any:
    """A tool's function, from under any decorators, which make a new object of the same function."""
    if isinstance(effect, BaseTool):
        effect = getattr(effect, "func", None) or getattr(effect, "coroutine", None) or effect
    # A decorated method is told apart by its object, which unwrapping would lose.
    return inspect.unwrap(effect, stop=inspect.ismethod) if inspect.isfunction(effect) else effect


def _only_reads(env: Environment) -> bool:
    return all(env.is_read_only(tool["function"]["name"]) for tool in env.tools)
