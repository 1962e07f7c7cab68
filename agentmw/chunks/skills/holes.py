"""Patterns of actions. A skill that is run with holes for its arguments shows where they go."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from agentmw.envs.protocol import Action

# Unicode sets these two code points aside for a program's internal use.
_HOLE = re.compile("\ufdd0([^\ufdd0\ufdd1]+)\ufdd1")


def hole(name: str) -> str:
    return f"\ufdd0{name}\ufdd1"


def holes(pattern: Action) -> list[str]:
    return _HOLE.findall(pattern.key)


def shown(pattern: Action) -> str:
    return _HOLE.sub(r"{\1}", pattern.key)[:200]


def fill(pattern: Action, values: Mapping[str, Any]) -> Action:
    return Action(pattern.tool, _fill(pattern.args, values))


def bind(pattern: Action, action: Action, known: Mapping[str, Any]) -> dict[str, Any] | None:
    """`known`, with the values that make the pattern equal the action, or None if there are none."""
    values = dict(known)
    return values if pattern.tool == action.tool and _unify(pattern.args, action.args, values) else None


def _fill(pattern: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(pattern, dict):
        return {key: _fill(item, values) for key, item in pattern.items()}
    if isinstance(pattern, list):
        return [_fill(item, values) for item in pattern]
    if not isinstance(pattern, str):
        return pattern
    if whole := _HOLE.fullmatch(pattern):
        return values.get(whole[1], pattern)
    return _HOLE.sub(lambda found: str(values.get(found[1], found[0])), pattern)


def _unify(pattern: Any, value: Any, values: dict[str, Any]) -> bool:
    if isinstance(pattern, str) and "\ufdd0" in pattern:
        head, parts = _pieces(pattern)
        if not head and len(parts) == 1 and not parts[0][1]:
            return bool(values.setdefault(parts[0][0], value) == value)
        return (
            isinstance(value, str) and value.startswith(head) and _unify_text(parts, value, len(head), values)
        )
    if isinstance(pattern, dict) and isinstance(value, dict):
        return pattern.keys() == value.keys() and all(_unify(pattern[k], value[k], values) for k in pattern)
    if isinstance(pattern, list) and isinstance(value, list):
        return len(pattern) == len(value) and all(map(_unify, pattern, value, [values] * len(value)))
    return bool(pattern == value)


def _unify_text(parts: Sequence[tuple[str, str]], text: str, start: int, values: dict[str, Any]) -> bool:
    """Each hole takes the shortest text that fits. Not backtracking keeps the time linear."""
    for number, (name, then) in enumerate(parts, 1):
        if name not in values:
            end = text.find(then, start + 1) if number < len(parts) else len(text) - len(then)
            if end <= start:
                return False
            values[name] = text[start:end]
        if not text.startswith(piece := f"{values[name]}{then}", start):
            return False
        start += len(piece)
    return start == len(text)


@lru_cache(maxsize=4096)
def _pieces(pattern: str) -> tuple[str, Sequence[tuple[str, str]]]:
    """The text before the first hole, then each hole's name with the text after it."""
    head, *rest = _HOLE.split(pattern)
    return head, list(zip(rest[::2], rest[1::2], strict=True))
