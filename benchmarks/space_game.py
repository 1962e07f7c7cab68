"""TextWorldExpress's cookingworld, in one room and with one ingredient."""

from collections.abc import Iterable, Sequence
from functools import cache

from agentmw.envs import Action, Environment, Outcome, make_env
from agentmw.envs.games.text import TextGame, command

OPTIONS = "numLocations=1&numIngredients=1&numDistractorItems=0&includeDoors=0&limitInventorySize=0"
GAME = f"twx:cookingworld?{OPTIONS}"
SURVEY = ["take cookbook", "read cookbook", "open fridge", "open kitchen cupboard", "open cutlery drawer"]


def distinct_games(seeds: Iterable[int]) -> list[int]:
    """Many seeds give the same kitchen and recipe, and would put held-out games among the training ones."""
    first: dict[tuple[str, ...], int] = {}
    for seed in seeds:
        env = make_env(GAME, seed)
        first.setdefault((env.task, *(env.step(command(text)).observation for text in SURVEY)), seed)
    return list(first.values())


class Kitchen(TextGame):
    """The game, with its answers cached. Games played side by side would replay their past at each step."""

    def __init__(self, seed: int) -> None:
        self._seed, self._commands = seed, tuple[str, ...]()
        self.task = _after(seed, ())[0].task

    def _play(self, text: str) -> Outcome:
        _, outcome = _after(self._seed, (*self._commands, text))
        if not outcome.failed:
            self._commands += (text,)
        return outcome

    def legal_actions(self) -> Sequence[Action] | None:
        return _after(self._seed, self._commands)[0].legal_actions()


@cache
def _after(seed: int, commands: tuple[str, ...]) -> tuple[Environment, Outcome]:
    if not commands:
        return make_env(GAME, seed), Outcome("")
    env = _after(seed, commands[:-1])[0].fork()
    return env, env.step(command(commands[-1]))
