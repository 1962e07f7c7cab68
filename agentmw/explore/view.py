"""What a policy sees: the attempts revealed so far, and the limits of the search.

This file also runs inside the sandbox, so it imports nothing. The policy gets its own copy of the search,
fed one round at a time. The host's copy is the one that counts.
"""


class Attempt:
    def __init__(
        self, id: int, parent: "Attempt | None", score: float | None, failure: str | None, error: str | None
    ) -> None:
        self.id = id
        self.parent = parent
        self.score = score
        self.failure = failure
        self.error = error
        self.children = 0
        self.branch: int = -1
        self.depth: int = 0
        self.gain = 0.0
        self.best: float = 0.0
        self.stale: int = 0
        self.failures: int = 0


class Search:
    def __init__(
        self, seed: float, width: int, depth: int, budget: int, forks: bool, workers: int, dial: float
    ) -> None:
        self.width = width
        self.depth = depth
        self.budget = budget
        self.forks = forks
        self.workers = workers
        self.dial = dial
        self.seed = Attempt(0, None, seed, None, None)
        self.attempts = [self.seed]
        self.open = {0: self.seed}
        self.branches: list[float] = []
        self.records: list[Attempt] = []
        self.best = 0.0
        self.calls = 0
        self._origin = seed

    def room(self, attempt: Attempt) -> int:
        """How many times one batch may name this attempt."""
        if attempt.id not in self.open:
            return 0
        return self.width - attempt.children if attempt.id == 0 and not self.forks else 1

    def everything(self, depth: int | None = None) -> list[int]:
        """The largest legal batch that goes no deeper than `depth`."""
        limit = self.depth if depth is None else depth
        return [a.id for a in self.open.values() if a.depth < limit for _ in range(self.room(a))]

    def reveal(
        self, results: "list[tuple[int, float | None, str | None, str | None]]", ended: list[int]
    ) -> None:
        """Add a round's (parent, score, failure, error) results, and close what had no continuation."""
        for id, score, failure, error in results:
            parent = self.attempts[id]
            self.calls += 1
            child = Attempt(self.calls, parent, score, failure, error)
            self.attempts.append(child)
            child.depth = parent.depth + 1
            child.branch = parent.branch
            if id == 0:
                child.branch = len(self.branches)
                self.branches.append(0.0)
            child.best = parent.best
            child.stale = parent.stale
            if score is None:
                child.failures = parent.failures + 1
            else:
                self._credit(child, score - self._origin)
            parent.children += 1
            if parent.children >= (self.width if id == 0 or self.forks else 1):
                self.open.pop(id)
            if child.depth < self.depth:
                self.open[child.id] = child
        for id in ended:
            self.open.pop(id, None)

    def _credit(self, attempt: Attempt, gain: float) -> None:
        attempt.gain = gain
        attempt.stale += 1
        if gain > attempt.best:
            attempt.best = gain
            attempt.stale = 0
            self.branches[attempt.branch] = max(self.branches[attempt.branch], gain)
        if gain > self.best:
            self.best = gain
            self.records.append(attempt)
