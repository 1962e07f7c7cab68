"""Skills without a model: chunks that recur become subskills, and runs of those that recur, composites."""

import logging
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from agentmw.chunks.skills.drafts import Column, Draft, add_action, identifier
from agentmw.chunks.skills.forms import Form, Slot, Split, common_values, split_runs
from agentmw.chunks.skills.reading import find_guard, find_reading
from agentmw.chunks.skills.record import SkillError, Trace
from agentmw.chunks.skills.retrieval import MAX_COMPOSITES
from agentmw.chunks.skills.skill import Skill

logger = logging.getLogger(__name__)

MIN_RUNS = 2
MAX_CALLS = 8

Common = Container[tuple[Slot, str]]
Place = tuple[int, int]
"""A run, and a chunk in it."""


class _Call(NamedTuple):
    """A logged chunk as a call of a subskill."""

    skill: Skill
    arguments: dict[str, tuple[Slot, Any]]
    seen: list[str]


def mine(traces: Sequence[Trace]) -> list[Skill]:
    """Subskills, then each category's composites, the most frequent first."""
    runs = split_runs([[action for action, _ in trace.steps] for trace in traces])
    common, names = common_values(runs), set[str]()
    chunks = {
        (run, index): runs[run][start:end]
        for run, trace in enumerate(traces)
        for index, (start, end) in enumerate(trace.spans)
    }
    skills, calls = [], {}
    for places in sorted(_routines(chunks), key=lambda places: -len(places)):
        draft = Draft(common)
        if skill := _subskill(draft, [chunks[place] for place in places], names):
            skills.append(skill)
            for row, (run, index) in enumerate(places):
                start, end = traces[run].spans[index]
                arguments = {name: (slot, column[row]) for name, (slot, column) in draft.parameters.items()}
                calls[run, index] = _Call(
                    skill, arguments, [seen for _, seen in traces[run].steps[start:end]]
                )
    for category in sorted({trace.category for trace in traces}):
        own = {place: calls[place] for place in sorted(calls) if traces[place[0]].category == category}
        sequences = _sequences(own)
        for sequence in _best(sequences, own):
            draft = Draft(common, sequence)
            description = _compose(draft, sequence, sequences, own)
            name = f"{_verbs(sequence[0])}_to_{_verbs(sequence[-1])}"
            if skill := _finish(draft, name, description, names, category):
                skills.append(skill)
    return skills


def _routines(chunks: dict[Place, list[Split]]) -> Iterator[list[Place]]:
    """Chunks of the same forms that repeat a text in the same slots. The rest are pooled by form alone."""
    alike: dict[tuple[tuple[Form, ...], tuple[int, ...]], list[Place]] = defaultdict(list)
    for place, chunk in chunks.items():
        values = [value for _, given in chunk for value in given]
        repeats = tuple(values.index(v) if isinstance(v, str) else i for i, v in enumerate(values))
        alike[tuple(form for form, _ in chunk), repeats].append(place)
    rest: dict[tuple[Form, ...], list[Place]] = defaultdict(list)
    for (forms, _), places in alike.items():
        if _recurs(places):
            yield places
        else:
            rest[forms] += places
    yield from filter(_recurs, rest.values())


def _recurs(places: Sequence[Place]) -> bool:
    return len({run for run, _ in places}) >= MIN_RUNS


def _subskill(draft: Draft, chunks: Sequence[Sequence[Split]], names: set[str]) -> Skill | None:
    forms = [form for form, _ in chunks[0]]
    columns = [list(zip(*(chunk[at][1] for chunk in chunks), strict=True)) for at in range(len(forms))]
    every = [column for own in columns for column in own]
    said = [add_action(draft, form, own, every) for form, own in zip(forms, columns, strict=True)]
    verbs = (form.words[0] if form.words else form.tool for form in forms)
    return _finish(draft, "_".join(verb for verb, _ in groupby(verbs)), ", ".join(said), names)


def _sequences(calls: dict[Place, _Call]) -> dict[tuple[str, ...], list[Place]]:
    """Where each run of consecutive subskill calls starts."""
    found = defaultdict(list)
    for run, first in calls:
        sequence: tuple[str, ...] = ()
        while len(sequence) < MAX_CALLS and (call := calls.get((run, first + len(sequence)))):
            sequence += (call.skill.name,)
            found[sequence].append((run, first))
    return found


def _best(sequences: dict[tuple[str, ...], list[Place]], calls: dict[Place, _Call]) -> list[tuple[str, ...]]:
    """Those that cover the most actions, less any that occurs only inside a longer one."""
    inner = {
        part
        for sequence, places in sequences.items()
        for part in (sequence[1:], sequence[:-1])
        if len(sequences.get(part, ())) == len(places)
    }
    sizes = {call.skill.name: len(call.seen) for call in calls.values()}
    kept = [s for s, places in sequences.items() if len(s) > 1 and s not in inner and _recurs(places)]
    kept.sort(
        key=lambda sequence: (-len(sequences[sequence]) * sum(map(sizes.__getitem__, sequence)), sequence)
    )
    return kept[:MAX_COMPOSITES]


def _compose(
    draft: Draft,
    sequence: tuple[str, ...],
    sequences: dict[tuple[str, ...], list[Place]],
    calls: dict[Place, _Call],
) -> str:
    """Write the calls, each after its check and its readings of earlier results, and describe them."""
    table = [[calls[run, first + at] for run, first in sequences[sequence]] for at in range(len(sequence))]
    call_lines: list[int] = []
    held: dict[int, str] = {}

    def result(at: int, step: int) -> str:
        if at not in held:
            held[at] = draft.fresh("seen")
            draft.lines[call_lines[at]] = f"{held[at]} = {draft.lines[call_lines[at]]}"
        return f"{held[at]}[{step}]"

    def value(slot: Slot, column: Column) -> str:
        if not draft.is_constant(slot, column) and not draft.knows(column):
            earlier = [(at, step) for at in range(len(call_lines)) for step in range(len(table[at][0].seen))]
            for at, step in reversed(earlier):
                if reading := find_reading([call.seen[step] for call in table[at]], column):
                    where = ", ".join([result(at, step), *map(repr, reading[1])])
                    draft.assign(slot, column, f"{reading[0]}({where})")
                    break
        return draft.value(slot, column)

    said = []
    for at, instances in enumerate(table):
        if at and (word := _guard(sequence[: at + 1], sequences, calls)):
            draft.lines.append(f"expect({result(at - 1, len(table[at - 1][0].seen) - 1)}, {word!r})")
        arguments = {
            name: value(slot, [call.arguments[name][1] for call in instances])
            for name, (slot, _) in instances[0].arguments.items()
        }
        call_lines.append(len(draft.lines))
        draft.lines.append(f"{sequence[at]}({', '.join(map('='.join, arguments.items()))})")
        said.append(_with_values(instances[0].skill.description, arguments))
    return "; then ".join(said)


def _guard(
    sequence: tuple[str, ...], sequences: dict[tuple[str, ...], list[Place]], calls: dict[Place, _Call]
) -> str | None:
    """A word in the result before the last call that only the runs that made that call saw."""
    agreeing = set(sequences[sequence])
    results: dict[bool, list[str]] = {True: [], False: []}
    for run, first in sequences[sequence[:-1]]:
        results[(run, first) in agreeing].append(calls[run, first + len(sequence) - 2].seen[-1])
    return find_guard(results[True], results[False]) if results[False] else None


def _with_values(description: str, arguments: dict[str, str]) -> str:
    shown = {name: f"{{{value}}}" if value.isidentifier() else value for name, value in arguments.items()}
    return re.sub(r"\{(\w+)\}", lambda found: shown.get(found[1], found[0]), description)


def _verbs(name: str) -> str:
    return "_".join(name.removeprefix("do_").rstrip("_0123456789").split("_")[:3])


def _finish(draft: Draft, name: str, description: str, names: set[str], category: str = "") -> Skill | None:
    names.add(name := identifier(name, names))
    try:
        return Skill(draft.code(name, description), category, "mined")
    except SkillError as error:  # A chunk can be too long for a skill, or hold a NaN.
        logger.info("A routine was left out: %s", error)
        return None
