"""95% intervals for the mean of paired differences."""

import math
import random
from collections.abc import Sequence
from statistics import NormalDist, fmean

Z = NormalDist().inv_cdf(0.975)
RESAMPLES = 2000


def share_interval(differences: Sequence[float]) -> tuple[float, float]:
    """For differences between values from 0 to 1.

    Wald's interval after adding half a task at 1, half at -1 and one at 0. For wins and losses that is
    Agresti and Min's (2005). Unlike a bootstrap, it does not take a few tasks that all agree for certainty.
    """
    tasks = len(differences) + 2
    mean = sum(differences) / tasks
    variance = (sum(value**2 for value in differences) + 1) / tasks - mean**2
    half = Z * math.sqrt(variance / tasks)
    return max(-1.0, mean - half), min(1.0, mean + half)


def bootstrap_interval(differences: Sequence[float]) -> tuple[float, float]:
    rng = random.Random(0)
    means = sorted(fmean(rng.choices(differences, k=len(differences))) for _ in range(RESAMPLES))
    return means[RESAMPLES // 40], means[-1 - RESAMPLES // 40]
