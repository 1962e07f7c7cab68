"""A user's own LangGraph agent as the rollout."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from copy import deepcopy
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage

from agentmw.chunks.rules import notes
from agentmw.chunks.skills import Library
from agentmw.envs.protocol import Acted, Action, Outcome
from agentmw.errors import AgentmwError
from agentmw.failures import has_failed
from agentmw.messages import text_of
from agentmw.train.rollouts.record import SampledTurn, checked_reward
from agentmw.train.rollouts.rows import Row, rows_by_seed
from agentmw.train.rollouts.running import Built


class GraphRollouts:
    """Makes a LangGraph agent the `env` of a trainer.

    Args:
        build: Takes a chat model and a task, and returns a compiled graph, its input and
            `reward(final_state)`. It is called for each rollout, and makes that rollout's own tools. If it is
            async, so is the graph's run. The reward is a number, or a dict of them by name, in which
            "success" says whether the rollout succeeded. A fourth value, `user(question, state)`, answers
            each `interrupt`, or ends the conversation with None. A parameter `skills` without a default is
            given the rollout's skill library.
        tasks: Dicts of plain data, in a list or a Hugging Face `Dataset`. Equal rows are one task. Without
            them, a task is a seed.
        eval_tasks: Dicts that are only evaluated, in place of a share of `tasks`. When an adapter is
            continued, a row stays on the side that it had.
        retries: How often in a row a rollout runs again after its graph or reward failed. The policy's
            replies are replayed, so a reply that a parser rejects fails each time.
        failure_reward: The reward of a rollout that still fails, or None to drop it. A function chooses by
            the exception, and stops training if it raises. One that failed before the policy's first reply
            is always dropped, and so is one whose dict lacks the reward's name.
        timeout: The seconds that the reward may take, and the graph between two calls of the policy.
    """

    def __init__(
        self,
        build: Callable[..., Built | Awaitable[Built]],
        *,
        tasks: Iterable[Row] | None = None,
        eval_tasks: Iterable[Row] | None = None,
        retries: int = 2,
        failure_reward: float | Callable[[Exception], float | None] | None = None,
        timeout: float = 600.0,
    ) -> None:
        if not callable(build):
            raise AgentmwError(
                f"GraphRollouts was given {type(build).__name__}, but each rollout needs its own graph. Give "
                "a function of a chat model and a seed that returns (graph, input, reward)."
            )
        if not (isinstance(retries, int) and retries >= 0):
            raise AgentmwError(f"retries must be a whole number, 0 or more, but is {retries!r}.")
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise AgentmwError(f"timeout must be a number of seconds above 0, but is {timeout!r}.")
        if failure_reward is not None and not callable(failure_reward):
            checked_reward(failure_reward, "`failure_reward`")
        if tasks is None and eval_tasks is not None:
            raise AgentmwError("`eval_tasks` are only evaluated. Add `tasks` to train on.")
        self.build, self.retries, self._failure_reward = build, retries, failure_reward
        self.timeout = min(timeout, threading.TIMEOUT_MAX / 2)
        skills = inspect.signature(build).parameters.get("skills")
        self.takes_skills = skills is not None and skills.default is skills.empty
        """A default, such as one that `partial` binds, is the user's own choice of skills."""
        self.tasks = {} if tasks is None else rows_by_seed(tasks, "tasks")
        """By seed."""
        self.eval_tasks = {} if eval_tasks is None else rows_by_seed(eval_tasks, "eval_tasks")

    def row(self, seed: int) -> dict[str, Any] | None:
        """A copy, as a graph may change its input."""
        rows = self.eval_tasks if seed in self.eval_tasks else self.tasks
        return deepcopy(dict(rows[seed])) if rows else None

    def built(self, model: BaseChatModel, seed: int, skills: Library) -> Built | Awaitable[Built]:
        task = self.row(seed) if self.tasks else seed
        return self.build(model, task, skills=skills) if self.takes_skills else self.build(model, task)

    def reward_after(self, error: Exception) -> float | None:
        reward = self._failure_reward(error) if callable(self._failure_reward) else self._failure_reward
        return None if reward is None else checked_reward(reward, "`failure_reward`")


def acted_in(turn: SampledTurn, results: dict[str, ToolMessage]) -> list[Acted]:
    acted: list[Acted] = []
    anchor = text_of(turn.messages[-1]["content"])
    for call in turn.message.get("tool_calls", ()):
        result, (name, arguments) = results.get(call["id"]), call["function"].values()
        if result is None or "not_run" in notes(result) or not isinstance(arguments, dict):
            break
        outcome = Outcome(text_of(result.content), failed=has_failed(result, name))
        acted.append(Acted(Action(name, arguments, call["id"]), anchor, outcome))
        anchor = outcome.observation
    return acted
