"""Play episodes and measure them."""

from agentmw.evaluate.episodes import Episode, play, summarize

__all__ = ["Episode", "play", "summarize"]
