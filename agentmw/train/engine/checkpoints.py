"""The working folder of a job, OUT.partial. A checkpoint in it is an output folder and two more files."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agentmw.errors import AgentmwError
from agentmw.files import publish
from agentmw.train.engine.metrics import EVENTS, LINES
from agentmw.train.output import claim
from agentmw.train.settings import FREE_ON_RESUME

FORMAT = 1
PROGRESS, TENSORS = "progress.json", "learner.safetensors"


@dataclass(frozen=True)
class Progress:
    metrics: list[dict[str, float]]
    """One row for each step that is done."""
    recipe: Any = None


class Checkpoints:
    """`job` is plain JSON that says what is being trained. Only the same job may resume."""

    def __init__(self, out: Path, job: Mapping[str, Any]) -> None:
        self.out, self.job = out, json.loads(json.dumps(job))
        self.folder = out.with_name(f"{out.name}.partial")
        self.draft = self.folder / "draft"

    @contextmanager
    def held(self) -> Iterator[None]:
        claim(self.out)
        lock = FileLock(self.folder / "lock", blocking=False)
        if self.folder.exists() and not self._is_ours():
            raise AgentmwError(
                f"{self.folder} is in the way of checkpoints. Move it, or name another output."
            )
        self.folder.mkdir(exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise AgentmwError(f"Another job is writing {self.out}. Wait, or name another folder.") from None
        try:
            shutil.rmtree(self.draft, ignore_errors=True)
            yield
        finally:
            if (self.out / LINES).exists() or not self.latest():
                shutil.rmtree(self.folder, ignore_errors=True)
            lock.release()

    def latest(self) -> Path | None:
        return max(self.folder.glob("step-*"), key=lambda path: int(path.name[5:]), default=None)

    def saved_job(self) -> dict[str, Any] | None:
        """The job of the latest checkpoint, or None if there is no checkpoint."""
        if not (self._is_ours() and (checkpoint := self.latest())):
            return None
        with self.reading(checkpoint):
            return dict(json.loads((checkpoint / PROGRESS).read_text(encoding="utf-8"))["job"])

    def read(self, checkpoint: Path) -> Progress:
        with self.reading(checkpoint):
            saved = json.loads((checkpoint / PROGRESS).read_text(encoding="utf-8"))
            if saved["format"] > FORMAT:
                raise AgentmwError(f"{checkpoint} is from a newer agentmw. Upgrade to resume it.")
            if changes := list(_changes(saved["job"], self.job)):
                raise AgentmwError(
                    f"{checkpoint} is from a job with other data or settings: {'; '.join(changes[:5])}. "
                    f"Restore them to resume, or remove {self.folder} to start again."
                )
            return Progress(saved["metrics"], saved["recipe"])

    @contextmanager
    def reading(self, checkpoint: Path) -> Iterator[None]:
        from safetensors import SafetensorError

        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise AgentmwError(
                f"{checkpoint} is damaged ({error}). Remove {self.folder} to start again."
            ) from error

    def commit(self, progress: Progress) -> None:
        """Make the draft the latest checkpoint, and only then drop those before it."""
        text = json.dumps({"format": FORMAT, "job": self.job, **asdict(progress)})
        (self.draft / PROGRESS).write_text(text, encoding="utf-8")
        earlier = list(self.folder.glob("step-*"))
        publish(self.draft, self.folder / f"step-{len(progress.metrics)}")
        for checkpoint in earlier:
            shutil.rmtree(checkpoint)

    def finish(self) -> None:
        """Make the draft the output."""
        for name in (LINES, EVENTS):
            if (self.folder / name).exists():
                (self.folder / name).rename(self.draft / name)
        publish(self.draft, self.out)

    def _is_ours(self) -> bool:
        return self.folder.is_dir() and all(
            path.name in ("lock", "draft", LINES, EVENTS)
            or (path.match("step-*") and path.name[5:].isdigit())
            for path in self.folder.iterdir()
        )


def _changes(before: Mapping[str, Any], after: Mapping[str, Any], within: str = "") -> Iterator[str]:
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if within == "settings." and key not in before:  # The checkpoint's release had no such setting.
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _changes(old, new, f"{within}{key}.")
        elif old != new and key not in FREE_ON_RESUME:
            yield f"{within}{key} was {old!r:.40} and is {new!r:.40}"
