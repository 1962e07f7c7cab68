"""A model behind an OpenAI-compatible address."""

from agentmw.models.served.model import ServedModel

__all__ = ["ServedModel"]
