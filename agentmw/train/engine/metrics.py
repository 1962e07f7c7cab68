"""A job's metrics, as JSON Lines and for accelerate's trackers."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.models.folders import first_line

LINES, EVENTS = "metrics.jsonl", "tensorboard"
PROJECT = "agentmw"

Row = Mapping[str, float]


def require_trackers(names: Sequence[str]) -> None:
    """accelerate would skip one that is not installed, and say nothing."""
    if not names:
        return
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS

    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            known = ", ".join(sorted(LOGGER_TYPE_TO_CLASS))
            raise AgentmwError(f"`report_to` names {name!r}, which is no tracker. Choose from {known}.")
        if not find_spec(name):
            raise AgentmwError(f"The tracker {name} is not installed. Run `pip install {name}`.")


@contextmanager
def metrics_log(
    folder: Path, earlier: Sequence[Row], report_to: Sequence[str], config: Mapping[str, Any]
) -> Iterator[Callable[[Row], None]]:
    """Yield `write(row)`. Every log starts again from `earlier`, so steps lost to a kill appear only once.

    TensorBoard only writes to `folder`, so it is used wherever it is installed. Other trackers must be named.
    """
    require_trackers(report_to)
    shutil.rmtree(folder / EVENTS, ignore_errors=True)
    with ExitStack() as stack:
        lines = stack.enter_context((folder / LINES).open("w", encoding="utf-8", buffering=1))
        names = dict.fromkeys([*([EVENTS] if find_spec(EVENTS) else []), *report_to])
        trackers = [stack.enter_context(_tracker(name, folder, config)) for name in names]

        def write(row: Row) -> None:
            finite = {name: value for name, value in row.items() if math.isfinite(value)}
            lines.write(json.dumps(dict.fromkeys(row) | finite) + "\n")
            step = int(finite.pop("step"))
            for tracker in trackers:
                tracker.log(finite, step=step)

        for row in earlier:
            write(row)
        yield write


@contextmanager
def _tracker(name: str, folder: Path, config: Mapping[str, Any]) -> Iterator[Any]:
    from accelerate import PartialState
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS

    PartialState()  # accelerate's trackers need one to exist.
    kind = LOGGER_TYPE_TO_CLASS[name]
    try:
        if kind.requires_logging_directory:
            tracker = kind(name, folder if name == EVENTS else Path.cwd())
        else:  # W&B would ignore its own variable, as accelerate always names a project.
            tracker = kind(os.environ.get("WANDB_PROJECT", PROJECT) if name == "wandb" else PROJECT)
        tracker.start()
        if name != EVENTS:  # It would show them as runs of their own, and agentmw.json lies beside it.
            tracker.store_init_configuration(dict(config))
    except Exception as error:
        raise AgentmwError(
            f"The tracker {name} did not start: {first_line(error)} Set it up, or leave out `report_to`."
        ) from error
    try:
        yield tracker
    finally:
        tracker.finish()
