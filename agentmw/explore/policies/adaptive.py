"""Spend each batch on the most promising branches, and stop sooner when the search has settled."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentmw.explore.view import Attempt, Search

FORMAT = 1
DIAL = 0.75

# The shares of the grid's width and depth that may be used.
WIDTH = 1.0
DEPTH = 1.0
# The share of the workers that a batch fills. Smaller batches learn more between attempts.
BATCH = 0.4

# A branch waits its turn: one place in the queue for each attempt that it has had, and these besides.
WIDEN = 0.5  # a new branch, for each branch already open
PRUNE = 4.0  # the worst branch; the others in proportion to their rank
IMPATIENCE = 0.5  # for each attempt since the branch last improved
REPAIR = 0.0  # for each failure in a row

# The search stops when its effort reaches the allowance: LEAST at dial 0 and MOST at dial 1.
LEAST = 0.04
MOST = 1.0
# Effort is the share of the budget spent, raised by signs that the search has settled.
STALL = 0.0  # extra weight of the calls since the last real gain
AGREE = 0.5  # for each further branch that has matched the best
TOLERANCE = 0.02  # gains that differ by less than this share of the best are the same


def plan(history: list[dict[str, float]], width: int, depth: int) -> tuple[int, int]:
    return max(1, round(WIDTH * width)), max(1, round(DEPTH * depth))


def choose(search: "Search") -> list[int]:
    return [] if effort(*signs(search)) >= allowance(search.dial) else next_batch(search)


def allowance(dial: float) -> float:
    return float(LEAST * (MOST / LEAST) ** dial)


def signs(search: "Search") -> tuple[float, float, int]:
    """The shares of the budget spent in all and since the last real gain, and the branches at the best."""
    near = (1 - TOLERANCE) * search.best
    last_gain = min([attempt.id for attempt in search.records[-20:] if attempt.gain >= near], default=0)
    matched = len([best for best in search.branches if best > near])
    return search.calls / search.budget, (search.calls - last_gain) / search.budget, matched


def effort(spent: float, idle: float, matched: int) -> float:
    if matched == 0:
        return spent / 4
    return (spent + STALL * idle) * (1 + AGREE * (matched - 1))


def next_batch(search: "Search") -> list[int]:
    tips = [attempt for attempt in search.open.values() if attempt.id and attempt.failure != "fatal"]
    tips.sort(key=lambda attempt: -attempt.best)
    # A very wide search takes larger batches, so that ranking stays cheap beside the attempts.
    size = max(1, round(BATCH * search.workers), (len(tips) + len(search.branches)) // 20)
    queue = [(wait(tip, rank / len(tips), search), tip.id) for rank, tip in enumerate(tips)]
    queue += [(WIDEN * (search.seed.children + i), 0) for i in range(min(size, search.room(search.seed)))]
    return [id for _, id in sorted(queue)[:size]]


def wait(tip: "Attempt", rank: float, search: "Search") -> float:
    tries = tip.children if search.forks else tip.depth
    return tries + PRUNE * (rank - 0.5) + IMPATIENCE * tip.stale + REPAIR * tip.failures
