"""Counterfactual forks and GRPO at equal generated tokens, with a pretrained model in a public game.

In TextWorldExpress's twc, an object must be taken and put where it belongs. The model first imitates a few
of the game's own solutions, which teaches it the form of a reply. Each arm then trains a new adapter over
that one, on other train-fold games, and samples its way through the same dev-fold games. Nothing is tuned.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from appo_budgets import kept, learn
from space import FIRST_SEED, ONE_ROOM, TRAIN_SEEDS, gold_logs

from agentmw.cli.options import DEFAULT_MODEL, ModelOption
from agentmw.cli.output import JsonFlag, show
from agentmw.envs import make_env
from agentmw.intervals import share_interval
from agentmw.train import AppoSettings, Settings, train_appo
from agentmw.train.rollouts.tasks import Tasks

GAME = f"twx:twc?{ONE_ROOM}&numItemsToPutAway=1"
SOLUTIONS = 32
SETTINGS = Settings(learning_rate=3e-4, schedule="constant")
SHARED = AppoSettings(tasks=8, updates=4, max_rounds=3, max_tokens=40, held_out_temperature=1.0)
ARMS = {
    "forks": replace(SHARED, variant="forks", branches=2),
    "grpo": replace(SHARED, variant="grpo", rollouts=4, tasks=4),
}


def open_game(seed):
    fold = "dev" if 0 <= seed - FIRST_SEED["dev"] < 1000 else "train"
    return make_env(f"{GAME}&fold={fold}", seed)


def main(
    work: Annotated[Path, typer.Option(help="Holds the start and the results.")] = Path("build/appo-game"),
    model: ModelOption = DEFAULT_MODEL,
    tokens: Annotated[int, typer.Option(help="For each arm to generate.")] = 8000,
    games: Annotated[int, typer.Option(help="To evaluate on.")] = 60,
    as_json: JsonFlag = False,
) -> None:
    folder = work / Path(model).name
    folder.mkdir(parents=True, exist_ok=True)
    if not (start := folder / "start").exists():
        gold_logs(folder / "solutions.db", f"{GAME}&fold=train", TRAIN_SEEDS[:SOLUTIONS])
        train_appo(folder / "solutions.db", model, start, hold_out=0, settings=Settings(batch_size=1))
    tasks = Tasks(TRAIN_SEEDS[SOLUTIONS:], [FIRST_SEED["dev"] + number for number in range(games)])

    def after(online, amount):
        budgets = {"end": ("generated_tokens", amount)}
        return learn(str(start), open_game, tasks, online, SETTINGS, budgets)["end"]

    plans = {"start": (SHARED, 0)} | {arm: (online, tokens) for arm, online in ARMS.items()}
    result = {
        arm: kept(folder / f"{arm}-{amount}-{games}.json", partial(after, online, amount))
        for arm, (online, amount) in plans.items()
    }
    won = {arm: result[arm].pop("won") for arm in plans}
    for other in ("grpo", "start"):
        differences = [ours - theirs for ours, theirs in zip(won["forks"], won[other], strict=True)]
        result[f"forks - {other}"] = [sum(differences) / games, *share_interval(differences)]
    show(result, as_json)


if __name__ == "__main__":
    typer.run(main)
