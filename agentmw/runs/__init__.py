"""The run record, the store and the recorder."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentmw.runs.record import Cost, Run, Step, Tokens

if TYPE_CHECKING:
    from agentmw.runs.emit import reward
    from agentmw.runs.recorder import Recorder
    from agentmw.runs.store import Store

__all__ = ["Cost", "Recorder", "Run", "Step", "Store", "Tokens", "reward"]

# Lazy, because the nodes and the tensor code import the record, and need no database.
_HOMES = {"Recorder": "recorder", "Store": "store", "reward": "emit"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
