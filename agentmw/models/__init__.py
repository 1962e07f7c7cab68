"""Local, served and scripted models. Each is imported when it is first named."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentmw.models.decisions import as_decision_model, as_scorer
    from agentmw.models.local import LocalModel
    from agentmw.models.scorer import Scorer, Scores
    from agentmw.models.scripted import ScriptedModel
    from agentmw.models.served import ServedModel

__all__ = ["LocalModel", "Scorer", "Scores", "ScriptedModel", "ServedModel", "as_decision_model", "as_scorer"]

_HOMES = {
    "LocalModel": "local",
    "Scorer": "scorer",
    "Scores": "scorer",
    "ScriptedModel": "scripted",
    "ServedModel": "served",
    "as_decision_model": "decisions",
    "as_scorer": "decisions",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
