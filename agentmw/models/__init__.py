"""Local, served and scripted models. Each is imported when it is first named."""

from typing import TYPE_CHECKING

from agentmw.lazy import exports

if TYPE_CHECKING:
    from agentmw.models.decisions import as_decision_model, as_scorer
    from agentmw.models.local import LocalModel
    from agentmw.models.promoted import PromotedModel
    from agentmw.models.scorer import Scorer, Scores
    from agentmw.models.scripted import ScriptedModel
    from agentmw.models.served import ServedModel

__all__ = [
    "LocalModel",
    "PromotedModel",
    "Scorer",
    "Scores",
    "ScriptedModel",
    "ServedModel",
    "as_decision_model",
    "as_scorer",
]
__getattr__ = exports(
    __name__,
    LocalModel="local",
    PromotedModel="promoted",
    Scorer="scorer",
    Scores="scorer",
    ScriptedModel="scripted",
    ServedModel="served",
    as_decision_model="decisions",
    as_scorer="decisions",
)
