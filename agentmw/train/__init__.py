"""Trainers. Names load when first used, so that the tensor code runs without the store's libraries."""

from typing import TYPE_CHECKING

from agentmw.lazy import exports

if TYPE_CHECKING:
    from agentmw.train.appo.decisions import score_decisions
    from agentmw.train.appo.job import train_appo
    from agentmw.train.appo.settings import AppoSettings
    from agentmw.train.lookahead import train_lookahead
    from agentmw.train.merging import merge_adapter
    from agentmw.train.settings import Settings
    from agentmw.train.space.job import train_space
    from agentmw.train.space.settings import SpaceSettings

__all__ = [
    "AppoSettings",
    "Settings",
    "SpaceSettings",
    "merge_adapter",
    "score_decisions",
    "train_appo",
    "train_lookahead",
    "train_space",
]
__getattr__ = exports(
    __name__,
    AppoSettings="appo.settings",
    score_decisions="appo.decisions",
    train_appo="appo.job",
    train_lookahead="lookahead",
    merge_adapter="merging",
    Settings="settings",
    SpaceSettings="space.settings",
    train_space="space.job",
)
