"""Adapters for `create_agent`."""

from agentmw.middleware.chunks import ChunkMiddleware

__all__ = ["ChunkMiddleware"]
