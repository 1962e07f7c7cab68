"""SPACE at run time: several actions from one model call."""

from typing import TYPE_CHECKING

from agentmw.lazy import exports

if TYPE_CHECKING:
    from agentmw.chunks.keys import idempotency_key
    from agentmw.chunks.legal import bind_legal
    from agentmw.chunks.search import ChunkSearch
    from agentmw.chunks.tagged import TaggedModel

__all__ = ["ChunkSearch", "TaggedModel", "bind_legal", "idempotency_key"]
__getattr__ = exports(
    __name__, ChunkSearch="search", TaggedModel="tagged", bind_legal="legal", idempotency_key="keys"
)
