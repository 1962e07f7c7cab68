"""How many of a logged model's turns a small policy can take, against how often the two then agree.

The logs are tau-bench's runs of GPT-4o on airline tasks. The policy is trained on some tasks and asked about
every turn of the others. Work is kept in --work, so the same command goes on where it was stopped.
"""

import json
import os
import sys
from pathlib import Path

from agentmw.cli.output import progress
from agentmw.logs import import_logs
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
