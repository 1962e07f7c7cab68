"""Scores from a server, which may report only its likeliest tokens."""

from collections.abc import Sequence

from agentmw.models.choices import Estimate
from agentmw.models.scorer import Method, Scores
from agentmw.runs.record import Cost


class ServedScores(Scores):
    def __init__(self, estimates: Sequence[Estimate], method: Method, cost: Cost) -> None:
        super().__init__((estimate.logprob for estimate in estimates), method, cost)
        self.bounded = [index for index, estimate in enumerate(estimates) if estimate.bounded]
        """The candidates with a token that went unreported, and was given the lowest value that was."""
