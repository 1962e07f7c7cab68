"""An environment that passes everything on to another. Subclasses change one thing."""

from collections.abc import Sequence

from agentmw.envs.protocol import Action, Environment, Outcome


class Wrapper(Environment):
    def __init__(self, inner: Environment) -> None:
        self.inner = inner
        self.task, self.tools, self.forking = inner.task, inner.tools, inner.forking
        self.category = inner.category

    def _after(self, action: Action, outcome: Outcome) -> Outcome:
        """Sees, and may change, the outcome of each step."""
        return outcome

    def step(self, action: Action) -> Outcome:
        return self._after(action, self.inner.step(action))

    async def astep(self, action: Action) -> Outcome:
        return self._after(action, await self.inner.astep(action))

    def legal_actions(self) -> Sequence[Action] | None:
        return self.inner.legal_actions()

    def state_key(self) -> str | None:
        return self.inner.state_key()

    def gold_path(self) -> Sequence[Action] | None:
        return self.inner.gold_path()

    def is_read_only(self, tool: str) -> bool:
        return self.inner.is_read_only(tool)

    def fork(self) -> Environment:
        return self.inner.fork()

    def close(self) -> None:
        self.inner.close()


def core_of(env: Environment) -> Environment:
    while isinstance(env, Wrapper):
        env = env.inner
    return env
