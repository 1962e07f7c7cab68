"""Local, served and scripted models. Each is imported when it is first named."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentmw.models.local import LocalModel
    from agentmw.models.scorer import Scorer, Scores
    from agentmw.models.scripted import ScriptedModel

__all__ = ["LocalModel", "Scorer", "Scores", "ScriptedModel"]

_HOMES = {"LocalModel": "local", "Scorer": "scorer", "Scores": "scorer", "ScriptedModel": "scripted"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
