"""Play an environment with a model, by any method, and record the runs."""

import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any, Literal, get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda

from agentmw.envs.games.text import TextGame
from agentmw.envs.protocol import Environment
from agentmw.errors import AgentmwError, require_positive
from agentmw.evaluate.methods import ChatGame, Played
from agentmw.evaluate.referee import Referee
from agentmw.models.chat import ChatModel
from agentmw.models.promoted import loaded_from
from agentmw.runs.recorder import Recorder
from agentmw.train.rollouts.options import METADATA, EpisodeOptions
from agentmw.train.rollouts.rounds import made

Method = Literal["react", "spawn", "chunk"]


@dataclass(frozen=True, slots=True)
class Episode:
    """What came of one episode.

    Args:
        run_id: Of the recorded run.
        seed: The environment's.
        won: Whether the reward is 1 or more.
        reward: 1 for a win and 0 otherwise, unless a judge gave it.
        score: The environment's last score, where it keeps one.
        rounds: The decisions that the model made.
        actions: The actions that were taken, failed ones included. Those tried on forks are not.
        seconds: Wall time.
    """

    run_id: str
    seed: int
    won: bool
    reward: float
    score: float | None
    rounds: int
    actions: int
    seconds: float


def play(
    make_env: Callable[[int], Environment],
    model: BaseChatModel,
    *,
    method: Method,
    seeds: Sequence[int],
    name: str,
    recorder: Recorder | None = None,
    max_rounds: int = 20,
    max_actions: int = 6,
    system: str | None = None,
    menu: bool = True,
    legal: bool = False,
    trim: bool = False,
    as_trained: bool = True,
    best_of: int = 1,
    judge: Callable[[Environment, list[AnyMessage]], float] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Episode]:
    """Play one episode for each seed.

    Args:
        make_env: Opens a seed's environment, which is closed afterwards.
        model: Any chat model, or for "spawn" one that can score.
        method: One written action a round (react), several (chunk), or a search over scored actions (spawn).
        seeds: The tasks.
        name: A run's task key is "name#seed".
        recorder: Keeps the runs, with their rewards.
        max_rounds: The most model decisions in an episode.
        max_actions: The most actions of one reply that run.
        system: The system prompt. A text game has one by default.
        menu: Name each of a text game's commands when it first becomes legal.
        legal: Constrain each reply's first action to those that the environment lists.
        trim: With `legal`: show the model only the part of each chunk that ran.
        as_trained: Where `system`, `menu`, `trim` or `max_actions` is at its default, use the value that the
            adapter was trained with.
        best_of: Draw this many replies a round, and keep the one that does best on a fork.
        judge: Gives the reward, from the environment and the messages at the end. 1 or more is a win.
        progress: Is told how many of how many episodes are done.
    """
    if method not in get_args(Method):
        raise AgentmwError(f"There is no method {method!r}. Use one of {', '.join(get_args(Method))}.")
    require_positive(max_rounds=max_rounds, max_actions=max_actions, best_of=best_of)
    if trim and not legal:
        raise AgentmwError(
            "A model that is not shown its refusals must be held to legal actions. Add `legal`."
        )
    if method == "spawn" and best_of > 1:
        raise AgentmwError("best_of searches over written replies. Use it with 'chunk' or 'react'.")

    options = EpisodeOptions(system, menu, trim, max_actions)
    if as_trained and isinstance(model, ChatModel):
        options = options.as_trained(loaded_from(model))
    if method != "chunk":
        options = replace(options, max_actions=1, menu=options.menu and method == "react")

    def episode(seed: int, env: Environment) -> Episode:
        started, run_id, referee = time.perf_counter(), uuid.uuid4(), Referee(options.shown(env))
        game = ChatGame(referee, options, max_rounds=max_rounds, text=isinstance(env, TextGame))

        def played(_: int, config: RunnableConfig) -> Played:
            return (
                game.search(model)
                if method == "spawn"
                else game.act(model, legal or options.trim, best_of, config)
            )

        metadata = {"agentmw_task": f"{name}#{seed}", "agentmw_seed": seed, METADATA: asdict(options)}
        config = RunnableConfig(run_id=run_id, callbacks=[recorder] if recorder else [], metadata=metadata)
        messages, rounds = RunnableLambda(played).invoke(seed, config)
        reward = float(judge(env, messages) if judge else referee.last.won)
        if recorder:
            recorder.reward(str(run_id), reward)
            if referee.last.score is not None:
                recorder.reward(str(run_id), referee.last.score, name="score")
        return Episode(
            run_id=str(run_id),
            seed=seed,
            won=reward >= 1,
            reward=reward,
            score=referee.last.score,
            rounds=rounds,
            actions=referee.actions,
            seconds=time.perf_counter() - started,
        )

    episodes: list[Episode] = []
    for seed in seeds:
        with closing(made(make_env, seed)) as env:
            episodes.append(episode(seed, env))
        if progress:
            progress(len(episodes), len(seeds))
    return episodes


def summarize(episodes: Sequence[Episode]) -> dict[str, Any]:
    """The number of `episodes`, the share won, and each other figure's mean for an episode."""
    if not episodes:
        raise AgentmwError("There are no episodes to summarize. Play at least one seed.")
    scores = [episode.score for episode in episodes if episode.score is not None]
    return {
        "episodes": len(episodes),
        "success": fmean(episode.won for episode in episodes),
        "rounds": fmean(episode.rounds for episode in episodes),
        "actions": fmean(episode.actions for episode in episodes),
        "score": fmean(scores) if scores else None,
        "seconds": fmean(episode.seconds for episode in episodes),
    }
