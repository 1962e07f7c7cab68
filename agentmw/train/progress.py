"""Signs of life from a long job, logged at INFO. The commands show them."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from statistics import fmean
from typing import TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")

QUIET_SECONDS = 15


def tokenising(runs: Iterable[T], total: int) -> Iterator[T]:
    last = time.monotonic()
    for done, run in enumerate(runs):
        if time.monotonic() - last >= QUIET_SECONDS:
            last = time.monotonic()
            logger.info("Tokenised %d of %d runs.", done, total)
        yield run


class StepLog:
    """Logs the first step that is done, and later ones now and then."""

    def __init__(self, steps: int) -> None:
        self._steps, self._last = steps, -math.inf

    def __call__(self, rows: Sequence[Mapping[str, float]]) -> None:
        if time.monotonic() - self._last < QUIET_SECONDS:
            return
        self._last = time.monotonic()
        seconds = (self._steps - len(rows)) * fmean(row["seconds"] for row in rows[-20:])
        shown = "".join(f", {name} {rows[-1][name]:.3g}" for name in ("loss", "reward") if name in rows[-1])
        left = timedelta(seconds=round(seconds))
        logger.info("Step %d of %d%s. About %s left.", len(rows), self._steps, shown, left)
