"""Import logs into a store, a batch to a transaction. Ids come from the logs, so a repeat adds nothing."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.logs.importers.spans import Found
from agentmw.logs.importers.values import identifier, mapping
from agentmw.logs.problems import Place, Problems
from agentmw.logs.reading import FORMATS, Reader, files_of
from agentmw.logs.rewards import Rewarder, apply_rewards, attach_sheet, read_sheet
from agentmw.messages import text_of
from agentmw.runs.redaction import Redact, rules_for
from agentmw.runs.rows import Batch, Encoder, column
from agentmw.runs.store import Store

StrPath = str | os.PathLike[str]
_BATCH_STEPS = 4000
_BATCH_CHARACTERS = 8 << 20


@dataclass(slots=True)
class Imported:
    """The counts are of what was new."""

    runs: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    rewarded: int = 0
    """Runs that were given their reward by a score, a sheet, a function or a judge."""
    scores: dict[str, int] = field(default_factory=dict)
    """The scores found in the logs, each with its number of runs."""
    skipped: list[dict[str, Any]] = field(default_factory=list)
    """The file, line and cause of the first thousand damaged records."""
    skipped_count: int = 0
    notes: list[str] = field(default_factory=list)


def import_logs(
    paths: StrPath | Iterable[StrPath],
    store: Store | StrPath,
    *,
    reward: str | Rewarder | None = None,
    reward_file: StrPath | None = None,
    invert: bool = False,
    task_key: str | None = None,
    redact: Redact = ("secrets",),
    strict: bool = False,
    progress: Callable[[Imported], None] = lambda imported: None,
) -> Imported:
    """Read files, folders, "-" or PostgreSQL URLs. With no paths, reward the runs that are already stored.

    `reward` is the name of a logged score or of a column in `reward_file`, or a function of a run.
    """
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names and reward is None and reward_file is None:
        raise AgentmwError("Name the logs to import, or a source of rewards for the runs already stored.")
    if (invert and reward is None and reward_file is None) or (callable(reward) and reward_file is not None):
        raise AgentmwError("Choose one source of rewards: a score, a file, a function or a judge.")
    rules, problems, imported = rules_for(redact), Problems(strict), Imported()
    column_name = reward if isinstance(reward, str) else None
    sheet = None if reward_file is None else read_sheet(os.fspath(reward_file), column_name, problems)
    rewarder = None if sheet else reward
    ours = [store.name if isinstance(store, Store) else store, reward_file]
    reader = Reader(names, problems, ignored=[Path(path) for path in ours if path])
    with ExitStack() as stack:

        @functools.cache
        def target() -> Store:
            """Opened late, so that a refused import leaves no empty store behind."""
            return (
                store if isinstance(store, Store) else stack.enter_context(Store(store, create=bool(names)))
            )

        used, tally = set(), Counter[str]()
        for batch, kinds, files in _batches(
            reader.runs(), lambda: Encoder(target().redactor(rules)), task_key, problems, tally
        ):
            present, new = target().write_new(batch, retask=task_key is not None)
            used.update(file for run_id in present for file in files[run_id])
            added = Counter(kinds.get(key) for key in new)
            imported.runs += added["run"]
            imported.model_calls += added["model"]
            imported.tool_calls += added["tool"]
            for run_id, name in batch.rewards:
                if run_id in present:
                    imported.scores[name] = imported.scores.get(name, 0) + 1
            if rewarder is not None:
                imported.rewarded += apply_rewards(
                    target(), target().some(present), rewarder, invert, problems
                )
            progress(imported)
        _require_used(reader, used, problems, imported)
        if sheet:
            imported.rewarded, unmatched = attach_sheet(target(), sheet, invert)
            if unmatched:
                imported.notes.append(
                    f"{len(unmatched)} rows of {sheet.name} match no run, such as {unmatched[0]!r}."
                )
        elif rewarder is not None and not names:
            imported.rewarded = apply_rewards(target(), target().runs(), rewarder, invert, problems)
        if isinstance(rewarder, str) and not imported.rewarded:
            known = ", ".join(target().reward_names()) or "none"
            raise AgentmwError(
                f"The runs are stored, but none has a score named {rewarder!r}. Choose from: {known}."
            )
    if task_key and tally["runs"] and not tally["keyed"]:
        raise AgentmwError(
            f"The runs are stored, but none has the task key {task_key!r}. Import again with a key of their metadata."
        )
    imported.notes += _notes(imported, tally, task_key, chosen=reward is not None or sheet is not None)
    imported.skipped, imported.skipped_count = problems.listed, problems.count
    return imported


def _batches(
    runs: Iterator[tuple[Found, list[Place]]],
    encoder: Callable[[], Encoder],
    task_key: str | None,
    problems: Problems,
    tally: Counter[str],
) -> Iterator[tuple[Batch, dict[tuple[str, str | None], str], dict[str, set[str]]]]:
    """Batches, with the kind of each run and step in them, and the files that each run came from."""
    batch, size = Batch(), 0
    kinds: dict[tuple[str, str | None], str] = {}
    files: dict[str, set[str]] = {}
    shared: Encoder | None = None
    for found, places in runs:
        run, run_id = found.run, column(found.run.id)
        if not run.steps and not run.rewards:
            continue
        shared = shared or encoder()  # One for all runs: they often share a system prompt and tools.
        with problems.reading(places[0]):
            if task_key and run.steps:
                run.task = _task(found, task_key)
                tally["keyed"] += run.task is not None
            start = len(batch.steps)
            batch.add_run(run, shared)
            if found.alias:
                batch.aliases[column(found.alias)] = run_id
            kinds[run_id, None] = "run"
            for step, row in zip(run.steps, batch.steps[start:], strict=True):
                further_reply = not step.committed and not step.error
                kinds[run_id, row.id] = "" if further_reply else step.kind
                tally["blank"] += step.kind == "model" and not step.input
                size += len(row.body) + (len(row.messages.body) if row.messages else 0)
            tally["runs"] += bool(run.steps)
            files.setdefault(run_id, set()).update(place.file for place in places)
        if len(kinds) >= _BATCH_STEPS or size >= _BATCH_CHARACTERS:
            yield batch, kinds, files
            batch, size, kinds, files = Batch(), 0, {}, {}
    if kinds:
        yield batch, kinds, files


def _task(found: Found, key: str) -> str | None:
    if key == "thread":
        return found.run.thread
    if key == "first-message":
        prompts = (step.input["messages"] for step in found.run.steps if step.kind == "model" and step.input)
        asked = next((m for prompt in prompts for m in prompt if m["role"] == "user"), None)
        return asked and sha256(text_of(asked["content"]).encode(errors="replace")).hexdigest()[:16]
    for fields in found.fields:
        value: Any = fields
        for part in [key] if key in fields else key.split("."):
            value = mapping(value).get(part)
        if (task := identifier(value)) is not None:
            return task
    return None


def _require_used(reader: Reader, used: set[str], problems: Problems, imported: Imported) -> None:
    for name in reader.inputs:
        files = files_of(reader, name)
        if used.isdisjoint(files):
            cause = next((problems.first_in[file] for file in files if file in problems.first_in), None)
            raise AgentmwError(
                f"{name} holds nothing usable: {cause or 'no model call, no tool call and no score of a known run'}. "
                f"Give logs from {FORMATS}." + (" The other logs were imported." if used else "")
            )
        idle = [file for file in files if file not in used and file not in problems.first_in]
        if idle:
            imported.notes.append(
                f"{len(idle)} files in {name} hold no model or tool call, such as {idle[0]}."
            )


def _notes(imported: Imported, tally: Counter[str], task_key: str | None, chosen: bool) -> Iterator[str]:
    if not chosen and imported.scores and "reward" not in imported.scores:
        yield (
            f"No reward was chosen. The logs have these scores: {', '.join(sorted(imported.scores))}. "
            "Choose one with `--reward NAME`, and add `--invert` if lower is better."
        )
    if task_key and tally["keyed"] < tally["runs"]:
        yield f"{tally['runs'] - tally['keyed']} runs lack the task key {task_key!r}."
    if tally["blank"]:
        yield f"{tally['blank']} model calls were logged without their prompts. To train on them, turn on content capture in the tracer."
