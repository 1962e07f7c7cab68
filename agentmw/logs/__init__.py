"""Import logs, and analyse, filter and export runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentmw.logs.analysis import analyze
    from agentmw.logs.exporting import export, select_runs
    from agentmw.logs.ingest import import_logs
    from agentmw.logs.rewards import Judge

__all__ = ["Judge", "analyze", "export", "import_logs", "select_runs"]

_HOMES = {
    "Judge": "rewards",
    "analyze": "analysis",
    "export": "exporting",
    "import_logs": "ingest",
    "select_runs": "exporting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
