"""Batched rollouts in an `Environment`, and branches from them."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary, finalize

from agentmw.chunks.rules import check_limit
from agentmw.chunks.skills import Library
from agentmw.envs.forking import ReplayDiverged, require_same
from agentmw.envs.games.text import TextGame
from agentmw.envs.protocol import Environment
from agentmw.models.replies import forced_opening
from agentmw.train.rollouts.disposable import Claims, effects_in
from agentmw.train.rollouts.faults import Fault, Faults
from agentmw.train.rollouts.options import EpisodeOptions
from agentmw.train.rollouts.policy import Episode, SampledPolicy
from agentmw.train.rollouts.processes import deal, divide
from agentmw.train.rollouts.record import Cut, Ending, Rollout, SampledTurn, Wrap, attach, checked_reward
from agentmw.train.rollouts.rounds import Game, made


@dataclass
class _Origin:
    """How to get a rollout's environment back."""

    process: int
    wrap: Callable[[Environment], Environment]
    forks: dict[int, Environment] = field(default_factory=dict)
    """Copies from before each turn. Only the rollout's own process has them."""
    text: bool = False
    """Whether the factory gave a text game, which `wrap` hides."""


class EnvRollouts:
    """`forks=False` spares a trainer that never branches the copy of the environment before each turn."""

    def __init__(
        self,
        make_env: Callable[[int], Environment],
        policy: SampledPolicy,
        max_rounds: int,
        *,
        max_actions: int = 6,
        system: str | None = None,
        menu: bool = False,
        reward: str | None = None,
        forks: bool = True,
    ) -> None:
        self._make_env, self._policy, self._max_rounds = make_env, policy, max_rounds
        self._options = EpisodeOptions(system, menu, max_actions=check_limit(max_actions))
        self._reward, self._forks = reward, forks
        self._origins: WeakKeyDictionary[Rollout, _Origin] = WeakKeyDictionary()
        self._claims, self._twinned = Claims(), False
        self.faults = Faults()

    def sample(
        self,
        seeds: Sequence[int],
        *,
        key: int,
        temperature: float = 1.0,
        wrap: Wrap | None = None,
        note: Callable[[Any], Any] | None = None,
        skills: Callable[[int], Library] | None = None,
    ) -> list[Rollout]:
        assert skills is None, "An environment gets its skills through `wrap`."

        def origin(i: int, process: int) -> _Origin:
            return _Origin(process, lambda env: wrap(i, env) if wrap else env)

        def episode(i: int) -> Episode[Rollout]:
            with closing(self._open(seeds[i], origins[i])) as env:
                game = self._game(env, [], origins[i])
                first = self._policy.begin(game.messages, env.tools)
                rollout = yield from self._play(game, first, seeds[i], origins[i], (key, i))
                rollout.note = note(env) if note else None
                return rollout

        origins = [origin(i, process) for i, process in enumerate(deal(len(seeds)))]
        rollouts = self._run(episode, origins, temperature, fresh=True)
        for rollout, source in zip(rollouts, origins, strict=True):
            self._remember(rollout, source)
        return rollouts

    def branch(self, cuts: Sequence[Cut], *, key: int, temperature: float = 1.0) -> list[Rollout | None]:
        def episode(i: int) -> Episode[Rollout | Fault]:
            cut = cuts[i]
            try:
                game = self._restore(cut, parents[i].forks.get(cut.turn), origins[i])
            except ReplayDiverged as error:
                return Fault("diverged", str(error))
            with closing(game.env):
                turn = self._policy.resume(cut)
                return (yield from self._play(game, turn, cut.rollout.seed, origins[i], (key, i)))

        # A branch goes to the process that holds its parent's forks and cache.
        parents = [
            self._origins.get(cut.rollout) or _Origin(process, lambda env: env)
            for cut, process in zip(cuts, deal(len(cuts)), strict=True)
        ]
        origins = [replace(parent, forks={}) for parent in parents]
        played = self._run(episode, origins, temperature, fresh=False)
        self.faults.add(each for each in played if isinstance(each, Fault))
        branches = [each if isinstance(each, Rollout) else None for each in played]
        for branch, cut, origin in zip(branches, cuts, origins, strict=True):
            if branch:
                self._remember(attach(branch, cut), origin)
        return branches

    def _run(
        self,
        episode: Callable[[int], Episode[Any]],
        origins: list[_Origin],
        temperature: float,
        *,
        fresh: bool,
    ) -> list[Any]:
        self._claims = Claims()
        with self._policy.sampler.current(fresh=fresh):
            return divide(
                [origin.process for origin in origins],
                lambda mine: self._policy.play([episode(i) for i in mine], temperature),
            )

    def _play(
        self, game: Game, turn: SampledTurn, seed: int, origin: _Origin, entry: object
    ) -> Episode[Rollout]:
        """The rollout holds only the turns from this one on."""
        policy, first = self._policy, len(game.turns)
        ending: Ending | None = None
        while not ending:
            number = len(game.turns)
            if not (turn.reply or policy.has_room(turn)):  # A swap may take the context's last place.
                ending, game.messages = "context", turn.messages
                break
            if self._forks and not turn.reply and (fork := _copy(game.env)) is not None:
                origin.forks[number] = fork
            yield from policy.finish(turn, entry)
            turn.message = policy.read(policy.text(turn), number, turn.tools, calls=bool(turn.tools))
            if (ending := game.take(turn)) == "answer" and policy.overflowed(turn):
                ending = "context"
            elif not ending:
                opening = forced_opening(policy.template, turn.tools, "any") if game.forced else []
                turn = policy.begin(game.messages, turn.tools, opening)
        scored = self._reward == "score" and game.score is not None
        reward = checked_reward(game.score if scored else game.last.won)
        return Rollout(seed, game.turns[first:], reward, game.last.won, ending=ending, score=game.score)

    def _restore(self, cut: Cut, fork: Environment | None, origin: _Origin) -> Game:
        """The game as it stood before the cut's turn."""
        turns = cut.rollout.turns
        if fork is not None:
            return self._game(fork.fork(), turns[: cut.turn], origin)
        game = self._game(self._open(cut.rollout.seed, origin), [], origin)
        try:
            require_same("the start", turns[0].messages, game.messages)
            require_same("the tools", list(turns[0].tools), list(game.env.tools))
            for turn in turns[: cut.turn]:
                game.replay(turn)
        except BaseException:
            game.env.close()
            raise
        return game

    def _game(self, env: Environment, turns: list[SampledTurn], origin: _Origin) -> Game:
        return Game(env, turns, self._options, max_rounds=self._max_rounds, text=origin.text)

    def _open(self, seed: int, origin: _Origin) -> Environment:
        """Each environment is checked against the others of its batch, and the very first against a twin."""
        env = made(self._make_env, seed)
        try:
            self._claims.claim(effects_in([env]), owner=object())
            if not self._twinned:
                with closing(made(self._make_env, seed)) as twin:
                    self._claims.claim(effects_in([twin]), owner=object())
            self._twinned, origin.text = True, isinstance(env, TextGame)
            return origin.wrap(self._options.shown(env))
        except BaseException:
            env.close()
            raise

    def _remember(self, rollout: Rollout, origin: _Origin) -> None:
        self._origins[rollout] = origin
        for fork in origin.forks.values():
            finalize(rollout, fork.close)


def _copy(env: Environment) -> Environment | None:
    if env.forking != "copy":
        return None
    fork = env.fork()
    if type(fork) is type(env):
        return fork
    fork.close()  # A wrapper that has no `fork` of its own forks what it wraps, and is lost.
    return None
