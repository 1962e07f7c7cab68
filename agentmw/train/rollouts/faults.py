"""What went wrong in rollouts, and why."""

import logging
import os
import sys
import traceback
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from agentmw.errors import hide_passwords
from agentmw.train.rollouts.processes import is_first

logger = logging.getLogger(__name__)

Kind = Literal["retries", "scored_failures", "dropped_rollouts", "dropped_branches", "diverged"]
"""Each is a metric. A branch that `diverged` also counts among the `dropped_branches`."""
OF_ROLLOUTS = ("retries", "scored_failures", "dropped_rollouts")
OF_BRANCHES = ("dropped_branches", "diverged")

_WARNINGS: dict[Kind, str] = {
    "retries": "A rollout is being tried again.",
    "scored_failures": "A rollout got the `failure_reward`.",
    "dropped_rollouts": "A rollout was dropped. To learn from such a failure, set `failure_reward`.",
    "dropped_branches": "A branch was dropped.",
    "diverged": "A branch was dropped.",
}
_LIBRARIES = (sys.prefix, sys.base_prefix, f"{Path(__file__).parents[2]}{os.sep}")


class Fault(NamedTuple):
    kind: Kind
    cause: str


class Failed(Exception):
    """The user's own code raised `error`, or took too long. Unlike a refusal, this ends only its rollout."""

    def __init__(self, part: Literal["graph", "reward"], error: Exception) -> None:
        self.part, self.error = part, error
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
        place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        said = hide_passwords(" ".join(str(error).split()))
        super().__init__(f"The {part} failed with {type(error).__name__}: {said:.300}{place}")


class Faults:
    """A source's count of them. The first with each sort of cause is also a warning."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._warned: set[tuple[Kind, str]] = set()

    def add(self, faults: Iterable[Fault]) -> None:
        for kind, cause in faults:
            self._counts.update([kind, "dropped_branches"] if kind == "diverged" else [kind])
            sort = (kind, "" if kind == "diverged" else cause.partition(":")[0])
            if sort not in self._warned and is_first():
                self._warned.add(sort)
                logger.warning("%s %s (Later ones are only counted.)", _WARNINGS[kind], cause)

    def take(self) -> Counter[str]:
        """The counts since the last call."""
        counts, self._counts = self._counts, Counter()
        return counts
