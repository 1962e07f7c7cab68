"""What a job starts from: a model that gets a new adapter, or an adapter that is continued."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentmw.models.folders import adapter_base, adapter_config, read_record
from agentmw.train.lineage import Lineage
from agentmw.train.settings import Settings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    model: str
    """What the user named. It has the tokenizer and the training record."""
    base: str
    """The weights to load."""
    adapter: Path | None
    """The adapter of `base` that is continued."""
    settings: Settings
    lineage: Lineage
    is_first_release: bool
    """A job that the first release began goes on as it began.

    That release put a second adapter over the first, and drew its held-out tasks afresh.
    """

    @classmethod
    def choose(cls, model: str, settings: Settings, resumed: Mapping[str, Any] | None) -> "Start":
        """`resumed` is a checkpoint's job, if there is one."""
        is_first_release = resumed is not None and "started_from" not in resumed
        lineage = Lineage() if is_first_release else Lineage.of(model)
        base = adapter_base(model)
        if base is None or settings.full_weights or is_first_release:
            return cls(model, model, None, settings, lineage, is_first_release)
        targets = tuple(read_record(model).get("settings", {}).get("target_modules", ()))
        rank = adapter_config(model).get("r", settings.rank)
        if settings.rank not in (rank, Settings.rank) or settings.target_modules not in (targets, ()):
            logger.warning(
                "%s is continued with its own layers and rank (%d). For others, start from its merged model.",
                model,
                rank,
            )
        settings = replace(settings, rank=rank, target_modules=targets)
        return cls(model, base, Path(model), settings, lineage, is_first_release)

    @property
    def record(self) -> dict[str, Any]:
        """The version of the model that training started from. None if we did not train it."""
        return {} if self.is_first_release else {"started_from": read_record(self.model).get("version")}
