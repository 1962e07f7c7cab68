"""Writing a job's checkpoints and its output. A checkpoint is always of a whole step."""

import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from agentmw.train.engine.checkpoints import TENSORS, Checkpoints, Progress
from agentmw.train.engine.learner import Learner, Mark
from agentmw.train.output import write_record

logger = logging.getLogger(__name__)

Notes = Callable[[Path], Mapping[str, Any]]
"""May add files to a folder that is being written, and returns more for its record."""


@dataclass
class JobSaver:
    """Under torchrun, every process makes the same calls."""

    learner: Learner
    tokenizer: PreTrainedTokenizerBase
    checkpoints: Checkpoints
    annotate: Notes | None
    _whole: tuple[Progress, Mark] | None = None
    """The last whole step, unless it has its checkpoint. One assignment, so Ctrl-C cannot split the two."""

    def step_done(self, progress: Progress) -> None:
        """What the recipe and the learner hold now is what a checkpoint will hold, whatever follows."""
        kept = Progress([*progress.metrics], json.loads(json.dumps(progress.recipe)))
        self._whole = kept, self.learner.mark()

    def can_stop_now(self) -> bool:
        """Whether the step under way can be dropped without losing an earlier one."""
        is_writer = self.learner.processes.rank == 0
        return is_writer and (self._whole is None or self.learner.can_rewind(self._whole[1]))

    def checkpoint(self) -> None:
        """Call it between steps."""
        if self._whole:
            progress, once = self._whole[0], self.learner.processes.once
            self._draft(lambda _: {"steps_done": len(progress.metrics)})
            self.learner.save(self.checkpoints.draft / TENSORS)
            once(lambda: self.checkpoints.commit(progress))
            self._whole = None

    def output(self, finish: Notes) -> str:
        """Returns the version of the weights."""
        version = self._draft(finish)
        self.learner.processes.once(self.checkpoints.finish)
        self._whole = None
        return version

    @contextmanager
    def on_failure(self) -> Iterator[None]:
        """The first process then saves the last whole step alone, since the others may be gone."""
        try:
            yield
        except BaseException:
            if self._whole and self.can_stop_now():
                try:
                    self.learner.rewind(self._whole[1])
                    shutil.rmtree(self.checkpoints.draft, ignore_errors=True)
                    with self.learner.processes.alone():
                        self.checkpoint()
                except Exception as error:  # The first failure is the one to raise.
                    logger.warning("The last step could not be saved: %s", error)
            if (latest := self.checkpoints.latest()) and self.learner.processes.rank == 0:
                logger.warning("Training stopped. The same job resumes from %s.", latest)
            raise

    def _draft(self, more: Notes) -> str:
        draft, job = self.checkpoints.draft, self.checkpoints.job

        def describe() -> str:
            notes = {**more(draft), **(self.annotate(draft) if self.annotate else {})}
            self.tokenizer.save_pretrained(draft)
            return write_record(draft, job | notes)

        self.learner.export(draft, base=job["base_model"])
        return self.learner.processes.once(describe)
