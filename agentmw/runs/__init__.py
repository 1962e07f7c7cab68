"""The run record, the store and the recorder."""

from typing import TYPE_CHECKING

from agentmw.lazy import exports
from agentmw.runs.record import Cost, Run, Step, Tokens

if TYPE_CHECKING:
    from agentmw.runs.emit import reward
    from agentmw.runs.recorder import Recorder
    from agentmw.runs.store import Store

__all__ = ["Cost", "Recorder", "Run", "Step", "Store", "Tokens", "reward"]

# Lazy, because the nodes and the tensor code import the record, and need no database.
__getattr__ = exports(__name__, Recorder="recorder", Store="store", reward="emit")
