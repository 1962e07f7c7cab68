"""Follows a skill along logged steps: fed their observations, it must ask for their actions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import Any

from agentmw.chunks.skills.holes import bind, fill, hole, holes, shown
from agentmw.chunks.skills.reading import Halt
from agentmw.chunks.skills.record import Logged, SkillError, Trace
from agentmw.chunks.skills.running import Issued, Program, execute
from agentmw.chunks.skills.skill import Skill

PLACES = 16
"""How many places in the logs a skill is replayed at before it is refused."""


class _Rebound(Exception):
    """An argument became known. Code that branches may have gone wrong without it, and starts again."""


def follow(
    skill: Skill,
    program: Program,
    known: Mapping[str, Any],
    logged: Sequence[Logged],
    onward: Callable[[Issued], Logged] | None = None,
) -> list[Issued]:
    """What the skill issued. Its unknown arguments are read off the steps, and `onward` supplies more steps.

    Raises `Halt` where it parts from them.
    """
    steps, values = list(logged), dict(known)
    issued: list[Issued] = []

    def respond(step: Issued) -> str:
        step = step._replace(action=fill(step.action, values))
        if len(issued) == len(steps):
            if onward is None:
                raise Halt(f"It went on to {shown(step.action)} after the run's end.")
            steps.append(onward(step))
        action, observation = steps[len(issued)]
        bound = bind(step.action, action, {})
        if bound is None or not bound.keys() <= set(skill.required) - values.keys():
            raise Halt(
                f"Its action {len(issued) + 1} was {shown(step.action)}, and the run's {shown(action)}."
            )
        values.update(bound)
        if bound and not program.straight:
            raise _Rebound
        issued.append(step)
        return observation

    while True:
        try:
            execute(program.source, {name: hole(name) for name in skill.required} | values, respond)
        except _Rebound:
            issued.clear()
        else:
            return issued


def matched(program: Program, steps: Sequence[Logged], start: int) -> tuple[int, dict[str, Any]]:
    """How many steps from `start` fit the skill's outline, and with which values. This needs no sandbox."""
    values: dict[str, Any] = {}
    for index, pattern in enumerate(program.outline):
        if start + index == len(steps) or (bound := bind(pattern, steps[start + index][0], values)) is None:
            return index, values
        values = bound
    return len(program.outline), values


def validate(skill: Skill, program: Program, traces: Sequence[Trace]) -> tuple[int, ...]:
    """The skill's `seen`, if it repeats a stretch of some run. Otherwise a `SkillError`."""
    places = [
        (matched(program, trace.steps, start)[0], trace.steps, start)
        for trace in traces
        for start in range(len(trace.steps))
    ]
    # Where nothing fits, the nearest miss still gives the most useful reason.
    nearest = sorted(places, key=lambda place: -place[0])
    tries: Iterator[tuple[Mapping[str, Any], Sequence[Logged]]] = chain(
        ((skill.example, trace.steps) for trace in traces[:PLACES] if skill.example),
        islice((({}, steps[start:]) for _, steps, start in nearest), PLACES),
    )
    reasons = []
    for known, steps in tries:
        try:
            if follow(skill, program, known, steps):
                sizes = range(1, max(len(program.outline), 1) + 1)
                return tuple(max(1, sum(size <= fit for fit, _, _ in places)) for size in sizes)
            reasons.append("It took no action.")
        except Halt as halt:
            reasons.append(str(halt))
        except SkillError as error:
            # With holes for arguments the fault may be ours, so one with real arguments is reported first.
            raise SkillError("replay", [*reasons, error.reason][0 if skill.example else -1]) from None
    raise SkillError("replay", next(iter(reasons), "There is no run to replay it against."))


def chunk_starts(skills: Sequence[tuple[Skill, Program]], steps: Sequence[Logged]) -> list[int] | None:
    """The cover of the steps with the fewest chunks. A stretch that no skill covers is left whole."""
    best: dict[int, list[tuple[int, bool]]] = {0: []}  # each start, and whether a skill took it
    faulty, covered = set[str](), False
    for start in range(len(steps)):
        options = [[True]]
        for skill, program in skills:
            try:
                if skill.name not in faulty and (firsts := _firsts(skill, program, steps, start)):
                    options.append(firsts)
                    covered = True
            except SkillError:
                faulty.add(skill.name)
        for option, firsts in enumerate(options):
            starts = best[start] + [(start + at, option > 0) for at, first in enumerate(firsts) if first]
            end = start + len(firsts)
            # On a tie the later option wins, which makes the earlier chunks the longer ones.
            if end not in best or len(starts) <= len(best[end]):
                best[end] = starts
    pairs = pairwise([(0, True), *best[len(steps)]])
    return [start for (_, before), (start, taken) in pairs if before or taken] if covered else None


def _firsts(skill: Skill, program: Program, steps: Sequence[Logged], start: int) -> list[bool]:
    """For each step that the skill repeats from `start`, whether it starts a chunk."""
    tries = [skill.example] if skill.example and not start else []
    if program.outline and matched(program, steps, start)[0] == len(program.outline):
        reads = any(name not in skill.required for pattern in program.outline for name in holes(pattern))
        if program.straight and not (reads or program.guarded or skill.calls):
            return [index == 0 for index in range(len(program.outline))]
        tries.append({})
    for known in tries:
        try:
            return [issued.first for issued in follow(skill, program, known, steps[start:])]
        except Halt:
            continue
    return []
