"""95% intervals for the mean of paired differences."""

import math
import random
from collections.abc import Sequence
from statistics import NormalDist, fmean

Z = NormalDist().inv_cdf(0.975)
RESAMPLES = 2000


def share_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Tango's (1998) score interval, for differences between values from 0 to 1.

    Unlike a bootstrap, it does not take a few tasks that all agree for certainty. A fractional difference
    counts as that share of a gain or a loss, which can only overstate the variance.
    """
    gains, losses = (sum(max(0.0, sign * value) for value in differences) for sign in (1, -1))
    return _lower_end(gains, losses, len(differences)), -_lower_end(losses, gains, len(differences))


def _lower_end(gains: float, losses: float, tasks: int) -> float:
    low, high = -1.0, (gains - losses) / tasks
    for _ in range(50):
        mean = (low + high) / 2
        # The likeliest chance of a loss, given that mean, is the greater root of a quadratic.
        b, c = (2 * tasks - gains + losses) * mean - gains - losses, -losses * mean * (1 - mean)
        loss = (math.sqrt(max(0.0, b * b - 8 * tasks * c)) - b) / (4 * tasks)
        deviation = math.sqrt(max(0.0, tasks * (2 * loss + mean * (1 - mean))))
        low, high = (mean, high) if gains - losses - tasks * mean > Z * deviation else (low, mean)
    return low


def bootstrap_interval(differences: Sequence[float]) -> tuple[float, float]:
    rng = random.Random(0)
    means = sorted(fmean(rng.choices(differences, k=len(differences))) for _ in range(RESAMPLES))
    return means[RESAMPLES // 40], means[-1 - RESAMPLES // 40]
