"""SPACE's online loop against multi-action GRPO, in TextWorldExpress's cookingworld.

Every arm starts from one model, which has only seen single actions, and draws 1,152 rollouts. A fifth of the
games are held out for the result. The settings were chosen on 45 of the others, which --develop holds out.
The starting model saw neither. Each finished arm and seed stays in --work, so a later run skips it.
"""

import json
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer
from space_game import Kitchen, distinct_games
from space_start import train_start

from agentmw.cli.output import JsonFlag, show
from agentmw.logs.split import held_out_tasks
from agentmw.train import Settings, SpaceSettings, train_space

TEST, DEVELOPMENT = 0.2, 0.15
SETTINGS = Settings(full_weights=True, batch_size=6, checkpoint_every=10**6)
SHARED = SpaceSettings(
    max_rounds=16, max_tokens=56, kl_weight=0, held_out_temperature=0.6, evaluate_every=100
)
SPACE = replace(SHARED, steps=6, tasks=64, rollouts=3, primitive_share=0.6, replays=130, max_kl=0.002)
GRPO = replace(SHARED, variant="multi-action", steps=12, tasks=12, rollouts=8, max_kl=0.01)
ARMS = {
    "space": (SPACE, 2.5e-3),
    "multi-action": (GRPO, 1e-3),
    "space without replays": (replace(GRPO, variant="space", replays=0), 1e-3),
}
"""Each with its learning rate."""

Row = dict[str, Any]


def without(games: list[int], share: float) -> list[int]:
    held = set(held_out_tasks(map(str, games), share))
    return [seed for seed in games if str(seed) not in held]


def prepare(work: Path) -> list[int]:
    """The seeds of the games. It also leaves the starting model in `work`."""
    if not (listed := work / "games.json").exists():
        games = distinct_games(range(4000))
        train_start(without(without(games, TEST), DEVELOPMENT), work / "start")
        listed.write_text(json.dumps(games))
    return list(json.loads(listed.read_text()))


def run(work: Path, arm: str, seed: int, develop: bool) -> Row:
    out = work / f"{arm}-{seed}{'-develop' if develop else ''}"
    if not (result := out.with_suffix(".json")).exists():
        games, (online, rate), start = prepare(work), ARMS[arm], time.process_time()
        summary = train_space(
            None,
            work / "start",
            out,
            env=Kitchen,
            seeds=without(games, TEST) if develop else games,
            hold_out=DEVELOPMENT if develop else TEST,
            online=online,
            settings=replace(SETTINGS, learning_rate=rate, seed=seed),
        )
        result.write_text(json.dumps({**summary, "cpu_seconds": time.process_time() - start}))
    return dict(json.loads(result.read_text()))


def main(
    work: Annotated[Path, typer.Option(help="Holds models and results.")] = Path("space-online-work"),
    seed: Annotated[list[int] | None, typer.Option(help="By default 1, 2 and 3.")] = None,
    arm: Annotated[list[str] | None, typer.Option(help=f"By default all: {', '.join(ARMS)}.")] = None,
    develop: Annotated[bool, typer.Option(help="Judge on the development games.")] = False,
    as_json: JsonFlag = False,
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    arms = {name: [run(work, name, each, develop) for each in seed or (1, 2, 3)] for name in arm or ARMS}
    measures = ("success", "rounds", "chunk")
    keys = [f"{when}_{measure}" for measure in measures for when in ("starting", "held_out")]
    result = {
        name: {key: fmean(row[key] for row in rows) for key in (*keys, "rollouts", "cpu_seconds")}
        | {f"{measure}_by_seed": [row[f"held_out_{measure}"] for row in rows] for measure in measures}
        for name, rows in arms.items()
    }
    show(result, as_json)


if __name__ == "__main__":
    typer.run(main)
