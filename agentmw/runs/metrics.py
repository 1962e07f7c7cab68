"""OpenTelemetry metrics. Only the API is used, so they go nowhere until the application sets a provider."""

import os
from collections.abc import Iterator

from opentelemetry.metrics import CallbackOptions, Observation, get_meter

_releases: dict[str, dict[str, str | bool]] = {}
"""By pointer."""
_lost = 0


def count_decision(kind: str, policy: str, version: str | None, decision: str, shadow: bool) -> None:
    """A turn of the gate or of look-ahead."""
    whose = _attributes(kind=kind, policy=policy, version=version)
    _decisions.add(1, whose | _attributes(decision=decision, shadow=shadow))
    if decision == "taken" and not shadow:
        _saved.add(1, whose)


def note_release(pointer: str, policy: str, version: str | None, release: str | None) -> None:
    """What new runs get. `pointer` is its full name, and `policy` the short one that is sent."""
    _releases[pointer] = _attributes(policy=policy, version=version, release=release)


def count_lost_record() -> None:
    """It takes no lock, since the recorder may lose a record inside a signal handler."""
    global _lost
    _lost += 1


def _attributes(**values: str | bool | None) -> dict[str, str | bool]:
    """With a prefix, since monitoring systems have a `version` of their own."""
    return {f"agentmw.{name}": "none" if value is None else value for name, value in values.items()}


def _observe_releases(options: CallbackOptions) -> Iterator[Observation]:
    return (Observation(1, attributes) for attributes in list(_releases.values()))


def _observe_lost(options: CallbackOptions) -> Iterator[Observation]:
    yield Observation(_lost)


def _after_fork() -> None:
    global _lost
    _lost = 0


_meter = get_meter("agentmw")
_decisions = _meter.create_counter(
    "agentmw.decisions", "{turn}", "Turns that a gate or look-ahead decided on"
)
_saved = _meter.create_counter("agentmw.calls.saved", "{call}", "Turns that were taken in place of the model")
_meter.create_observable_gauge(
    "agentmw.release", [_observe_releases], "", "1 for each pointer's release in use"
)
_meter.create_observable_counter("agentmw.records.lost", [_observe_lost], "{record}", "Records never stored")

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
