"""`agentmw run`: play a public game and record the runs."""

from functools import partial
from typing import Annotated, Literal

import typer

from agentmw.cli.options import DEFAULT_MODEL, ModelOption, StoreOption, load_model
from agentmw.cli.output import JsonFlag, progress, show
from agentmw.errors import AgentmwError

# Room for a chunk of six commands. A small model that rambles would spend most of the run on the rest.
REPLY_TOKENS = 96


def run(
    env: Annotated[str, typer.Argument(help="Such as textarena:LightsOut-v0 or twx:coin?numLocations=3.")],
    method: Annotated[
        Literal["react", "spawn", "chunk"],
        typer.Option(help="One written action a round, a search over scored actions, or several a round."),
    ] = "react",
    model: ModelOption = DEFAULT_MODEL,
    store: StoreOption = "runs.db",
    episodes: Annotated[int, typer.Option(min=1, help="How many games to play.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="The first game's seed. The others count up.")] = 0,
    max_rounds: Annotated[int, typer.Option(min=1, help="The most model decisions in a game.")] = 10,
    menu: Annotated[
        bool, typer.Option(help="Name the game's commands. A policy trained with --env never saw them.")
    ] = True,
    legal: Annotated[
        bool, typer.Option("--legal", help="Hold each reply's first action to those that the game lists.")
    ] = False,
    trim: Annotated[
        bool,
        typer.Option("--trim", help="With --legal: show the model only the part of each chunk that ran."),
    ] = False,
    best_of: Annotated[
        int,
        typer.Option(
            min=1, help="Draw this many replies a round, and keep the one that does best on a fork."
        ),
    ] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Play a game with a model, and record the runs."""
    from agentmw.envs import make_env
    from agentmw.evaluate import play, summarize
    from agentmw.runs import Recorder, Store

    make_env(env, seed).close()  # a wrong name is refused before the model loads
    policy = load_model(model, max_tokens=REPLY_TOKENS)
    with Store(store) as runs, Recorder(runs) as recorder, progress("episodes") as update:
        played = play(
            partial(make_env, env),
            policy,
            method=method,
            seeds=range(seed, seed + episodes),
            name=env,
            recorder=recorder,
            max_rounds=max_rounds,
            menu=menu,
            legal=legal,
            trim=trim,
            best_of=best_of,
            progress=update,
        )
    show(summarize(played), as_json)
    if recorder.lost:
        raise AgentmwError(f"The store lost {recorder.lost} records. Mend the fault logged above, and rerun.")
