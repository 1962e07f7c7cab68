"""Follows a skill along logged steps: fed their observations, it must ask for their actions."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from agentmw.chunks.skills.holes import bind, fill, hole, holes, shown
from agentmw.chunks.skills.reading import Halt
from agentmw.chunks.skills.record import Logged, SkillError
from agentmw.chunks.skills.running import Issued, Program, execute
from agentmw.chunks.skills.skill import Skill


class _Rebound(Exception):
    """An argument became known. Code that branches may have gone wrong without it, and starts again."""


class _Asked(Exception):
    def __init__(self, issued: Issued) -> None:
        self.issued = issued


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


def next_action(
    skill: Skill, program: Program, arguments: Mapping[str, Any], done: Sequence[Logged]
) -> Issued | None:
    """What the skill asks for after the steps that it has `done`, or None if it ends there.

    Its code gives the same actions for the same results, so running it again stands in for pausing it.
    """

    def pause(issued: Issued) -> Logged:
        raise _Asked(issued)

    try:
        follow(skill, program, arguments, done, pause)
    except _Asked as asked:
        return asked.issued
    return None


def matched(program: Program, steps: Sequence[Logged], start: int) -> tuple[int, dict[str, Any]]:
    """How many steps from `start` fit the skill's outline, and with which values. This needs no sandbox."""
    values: dict[str, Any] = {}
    for index, pattern in enumerate(program.outline):
        if start + index == len(steps) or (bound := bind(pattern, steps[start + index][0], values)) is None:
            return index, values
        values = bound
    return len(program.outline), values


def uses_results(skill: Skill, program: Program) -> bool:
    """Whether what the skill does can depend on what it sees."""
    reads = any(name not in skill.required for pattern in program.outline for name in holes(pattern))
    return reads or bool(program.guarded) or not program.straight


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
        if not (uses_results(skill, program) or skill.calls):
            return [index == 0 for index in range(len(program.outline))]
        tries.append({})
    for known in tries:
        try:
            return [issued.first for issued in follow(skill, program, known, steps[start:])]
        except Halt:
            continue
    return []
