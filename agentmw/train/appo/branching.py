"""The Branching Score, which finds where a rollout's decisions are (APPO, equations 3 to 5).

Each list has one entry for each token that the model generated, over all the turns of one rollout.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

DISCOUNT = 2 ** (-1 / 32)
SCORE_CLIP = (0.8, 1.2)
MAX_SUM = 20.0
EPSILON = 1e-6
FLAT = 1e-4
"""Future values closer together than this differ by rounding, which standardising would magnify."""


@dataclass(frozen=True)
class Ranking:
    scores: list[float]
    order: list[int]
    """Token indices, the best place to branch first."""
    by_entropy: bool
    """The future values were all alike, so the scores are Z(H)."""


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def z_scores(values: Sequence[float]) -> list[float]:
    """(x - mean) / (population deviation + epsilon). Equal values give exactly 0."""
    if len(set(values)) < 2:
        return [0.0] * len(values)
    mean = math.fsum(values) / len(values)
    deviation = math.sqrt(math.fsum((value - mean) ** 2 for value in values) / len(values))
    return [(value - mean) / (deviation + EPSILON) for value in values]


def future_values(shifts: Sequence[float], places: Sequence[int], discount: float = DISCOUNT) -> list[float]:
    """Omega_i = exp(sum over j >= i of discount^(place_j - place_i) * d_j), with d = log p - log p_old.

    A place counts tool results too: they add nothing to the sum, but lengthen the distance.
    """
    values, total = [], 0.0
    later = places[-1] if places else 0
    for shift, place in zip(reversed(shifts), reversed(places), strict=True):
        total, later = shift + discount ** (later - place) * total, place
        values.append(math.exp(clip(total, -MAX_SUM, MAX_SUM)))
    return values[::-1]


def rank(futures: Sequence[float], entropies: Sequence[float]) -> Ranking:
    """BS = Z(clip(Omega)) * Z(H). Under equal policies it would be 0 everywhere, so Z(H) stands in."""
    clipped = [clip(future, *SCORE_CLIP) for future in futures]
    if not clipped or max(clipped) - min(clipped) < FLAT:
        return rank_by_entropy(entropies)
    pairs = list(zip(z_scores(clipped), z_scores(entropies), strict=True))
    scores = [future * entropy for future, entropy in pairs]
    # The sign guard: a token that is both certain and unpromising also has a positive product.
    order = sorted(range(len(pairs)), key=lambda i: (min(pairs[i]) <= 0, -scores[i]))
    return Ranking(scores, order, by_entropy=False)


def rank_by_entropy(entropies: Sequence[float]) -> Ranking:
    scores = z_scores(entropies)
    return Ranking(scores, sorted(range(len(scores)), key=lambda i: -scores[i]), by_entropy=True)


def choose(ranking: Ranking, texts: Sequence[str], count: int) -> list[int]:
    """The best `count` tokens that are not whitespace. Too few are repeated, to keep the budget fixed."""
    return list(islice(cycle(i for i in ranking.order if not texts[i].isspace()), count))
