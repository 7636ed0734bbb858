"""95 % confidence intervals."""

import math
from collections.abc import Sequence

from scipy import stats


def wilson_interval(successes: int, count: int) -> list[float]:
    low, high = stats.binomtest(successes, count).proportion_ci(method="wilson")
    return [float(low), float(high)]


def newcombe_interval(before: tuple[int, int], after: tuple[int, int]) -> list[float]:
    """For the change between two rates of unpaired episodes, each given as its successes and its count."""
    rate_before = before[0] / before[1]
    rate_after = after[0] / after[1]
    low_before, high_before = wilson_interval(*before)
    low_after, high_after = wilson_interval(*after)
    change = rate_after - rate_before
    below = math.hypot(rate_after - low_after, high_before - rate_before)
    above = math.hypot(high_after - rate_after, rate_before - low_before)
    return [change - below, change + above]


def welch_interval(before: Sequence[float], after: Sequence[float]) -> list[float] | None:
    """For the change between two means. None if either has fewer than two values."""
    if min(len(before), len(after)) < 2:
        return None
    low, high = stats.ttest_ind(after, before, equal_var=False).confidence_interval()
    return [float(low), float(high)]
