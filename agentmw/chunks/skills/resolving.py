"""Finds the arguments of a skill that nobody called. Where several would fit, the policy decides."""

from collections.abc import Sequence
from typing import Any

from agentmw.chunks.skills.forms import spelling
from agentmw.chunks.skills.holes import bind, fill, holes
from agentmw.chunks.skills.reading import json_leaves, mentions
from agentmw.chunks.skills.record import Logged
from agentmw.envs.protocol import Action
from agentmw.runs.tracing import leaves


def resolve(pattern: Action, past: Sequence[Logged], legal: Sequence[Action] | None) -> Action | None:
    """The one action that the pattern can mean now, or None."""
    action = fill(
        pattern, {name: found[0] for name in holes(pattern) if len(found := _named(name, past)) == 1}
    )
    if legal is None:
        return None if holes(action) else action
    options = [(option, values) for option in legal if (values := bind(action, option, {})) is not None]
    if len(options) > 1:
        latest = past[-1][1]
        options = [
            (o, values) for o, values in options if all(mentions(latest, str(v)) for v in values.values())
        ]
    return options[0][0] if len(options) == 1 else None


def _named(name: str, past: Sequence[Logged]) -> list[Any]:
    """The distinct values that the episode's arguments and JSON results have had under this key."""
    found = (
        value
        for action, observation in past
        for path, value in (*leaves(action.args), *json_leaves(observation))
        if path[-1:] == (name,)
    )
    return list({spelling(value): value for value in found}.values())
