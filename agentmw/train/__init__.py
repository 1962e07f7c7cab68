"""Trainers. Names load when first used, so that the tensor code runs without the store's libraries."""

from typing import TYPE_CHECKING

from agentmw.lazy import exports

if TYPE_CHECKING:
    from agentmw.train.settings import Settings
    from agentmw.train.space import train_space

__all__ = ["Settings", "train_space"]
__getattr__ = exports(__name__, Settings="settings", train_space="space")
