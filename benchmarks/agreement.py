"""How many of a logged model's turns a small policy can take, against how often the two then agree.

The logs are tau-bench's runs of GPT-4o on airline tasks. The policy is trained on some tasks and asked about
every turn of the others. Work is kept in --work, so the same command goes on where it was stopped.
"""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from agentmw.cli.calibrate import render
from agentmw.cli.options import DEFAULT_MODEL, ModelOption
from agentmw.cli.output import JsonFlag, progress, show
from agentmw.evaluate import calibrate
from agentmw.logs import import_logs
from agentmw.logs.turns import turns
from agentmw.models.folders import read_record
from agentmw.runs import Store
from agentmw.runs.record import task_of
from agentmw.train import Settings, train_space

DATA = Path(os.environ.get("AGENTMW_DATA", Path(__file__).parents[2] / "shared" / "data"))
LOGS = DATA / "logs" / "taubench" / "gpt-4o-airline.tasks-0-24.json"
HOLD_OUT = 0.32


def trained(folder: Path, logs: Path, model: str, trials: int) -> tuple[Path, Path]:
    store, adapter = folder / "runs.db", folder / "adapter"
    if not logs.is_file():
        sys.exit(f"{logs} is missing. Give --logs a file of tau-bench's historical trajectories.")
    folder.mkdir(parents=True, exist_ok=True)
    records = [record for record in json.loads(logs.read_bytes()) if record["trial"] < trials]
    (chosen := folder / logs.name).write_text(json.dumps(records))
    import_logs([chosen], store)
    if not adapter.exists():
        settings = Settings(batch_size=1, checkpoint_every=2)
        with progress("training") as update:
            options = {"imitate_all": True, "max_actions": 1, "hold_out": HOLD_OUT, "settings": settings}
            train_space(store, model, adapter, **options, progress=update)
    return store, adapter


def main(
    work: Annotated[Path, typer.Option(help="Holds the store and the adapter.")] = Path("agreement-work"),
    logs: Path = LOGS,
    model: ModelOption = DEFAULT_MODEL,
    trials: Annotated[int, typer.Option(min=1, help="How many of each task's logged runs to use.")] = 1,
    as_json: JsonFlag = False,
) -> None:
    store, adapter = trained(work / f"{logs.stem}-{trials}-{Path(model).name}", logs, model, trials)
    with progress("held-out tasks") as update:
        result = calibrate(adapter, store, progress=update)
    record = read_record(str(adapter))
    with Store(store) as opened:
        held_out = [
            turn for run in opened.runs() if task_of(run) in record["held_out"] for turn in turns(run)
        ]
    result |= {"turns_with_calls": sum(bool(turn.calls) for turn in held_out), "training": record["summary"]}
    show(result, as_json, lambda: render(result))


if __name__ == "__main__":
    typer.run(main)
