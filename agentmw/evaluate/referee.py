"""Watch an episode from the environment's side, so that every method is counted in the same way."""

from dataclasses import replace

from agentmw.envs.protocol import Action, Environment, Outcome
from agentmw.envs.wrapper import Wrapper


class Referee(Wrapper):
    """Counts the actions that were really taken. Those tried on forks pass it by."""

    def __init__(self, inner: Environment) -> None:
        super().__init__(inner)
        self.actions = 0
        self.last = Outcome("")

    def _after(self, action: Action, outcome: Outcome) -> Outcome:
        self.actions += 1
        self.last = outcome
        return outcome


class Menu(Wrapper):
    """Names each command of a text game once, when it first becomes legal.

    A model that writes its commands needs to know them as well as one that is offered them to score. The
    whole list on every turn would cost more tokens than the game itself.
    """

    def __init__(self, inner: Environment) -> None:
        super().__init__(inner)
        self._named: set[str] = set()
        self.task += self._news("Commands")

    def _after(self, action: Action, outcome: Outcome) -> Outcome:
        return replace(outcome, observation=outcome.observation + self._news("New commands"))

    def _news(self, heading: str) -> str:
        legal = [action.args["command"] for action in self.legal_actions() or ()]
        new = [command for command in legal if command not in self._named]
        self._named.update(new)
        return f"\n{heading}: {', '.join(new)}" if new else ""
