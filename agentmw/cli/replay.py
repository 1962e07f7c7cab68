"""`agentmw replay`, and the options that it shares with `evolve` and `dream`."""

from typing import Annotated

import typer

from agentmw.cli.output import JsonFlag, progress, show

WorldsArgument = Annotated[
    str, typer.Argument(help="A store, a JSON Lines file or a folder of OpenEvolve checkpoints.")
]
ObjectiveOption = Annotated[str, typer.Option(help="v2, v2-raw, v1 or floor.")]
FloorOption = Annotated[float, typer.Option(help="The share of the best gain to keep, on average.")]
CallCostOption = Annotated[float, typer.Option(help="For v1: what one call costs, in units of score.")]
WorkersOption = Annotated[int, typer.Option(help="How many attempts run at once.")]


def replay(
    worlds: WorldsArgument,
    policy: Annotated[
        str, typer.Option(help="A policy file, or full-grid, blind-depth, halving or adaptive.")
    ],
    objective: ObjectiveOption = "v2",
    floor: FloorOption = 0.9,
    call_cost: CallCostOption = 0.01,
    workers: WorkersOption = 10,
    as_json: JsonFlag = False,
) -> None:
    """Score an exploration policy on recorded search trees."""
    from agentmw import explore

    goal = explore.Objective(objective, floor=floor, call_cost=call_cost)
    chosen, loaded = explore.Policy.load(policy), explore.load_worlds(worlds)
    with progress("worlds") as update:
        score = explore.replay(loaded, chosen, objective=goal, workers=workers, progress=update)
    count = len(goal.usable(loaded))
    show({**score._asdict(), "dial": chosen.dial, "worlds": count, "skipped": len(loaded) - count}, as_json)
