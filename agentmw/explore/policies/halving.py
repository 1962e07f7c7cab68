"""Successive halving: open every branch, then keep the better half at regular depths."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentmw.explore.view import Search

FORMAT = 1


def choose(search: "Search") -> list[int]:
    if search.calls == 0:
        return search.everything()
    if search.dial == 0:
        return []
    rounds_per_half = max(1, round(search.dial * search.depth / 2))
    depth = search.attempts[-1].depth
    tips = [attempt for attempt in search.open.values() if attempt.depth == depth]
    if depth % rounds_per_half == 0:
        tips = sorted(tips, key=lambda attempt: -attempt.best)[: (len(tips) + 1) // 2]
    return [attempt.id for attempt in tips]
