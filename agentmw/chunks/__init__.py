"""SPACE at run time: several actions from one model call."""

from typing import TYPE_CHECKING

from agentmw.lazy import exports

if TYPE_CHECKING:
    from agentmw.chunks.legal import bind_legal

__all__ = ["bind_legal"]
__getattr__ = exports(__name__, bind_legal="legal")
