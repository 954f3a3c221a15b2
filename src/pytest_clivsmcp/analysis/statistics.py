"""The statistical methods, on plain numbers.

A stratum is a group of values that belong together: here, those of one task.
scipy is slow to import, so only the functions that need it import it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

# The accepted chance of a false alarm.
ALPHA = 0.05

# A variance under this is only rounding error.
_NO_VARIANCE = 1e-24
# `math.exp` overflows a little above this.
_LARGEST_EXPONENT = 700


@dataclass(frozen=True)
class Rate:
    """A count out of a total, with its 95% Wilson score interval."""

    count: int
    total: int
    low: float | None
    high: float | None

    @classmethod
    def of(cls, count: int, total: int) -> "Rate":
        """The interval is computed by hand, to avoid importing scipy."""
        if total == 0:
            return cls(0, 0, None, None)
        z = NormalDist().inv_cdf(1 - ALPHA / 2)
        centre = (count + z * z / 2) / (total + z * z)
        half_width = z * math.sqrt(count * (total - count) / total + z * z / 4) / (total + z * z)
        return cls(count, total, max(0.0, centre - half_width), min(1.0, centre + half_width))

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None


def paired_difference(
    only_first: float, only_second: float, pairs: int, alpha: float, power: float = 0.5
) -> tuple[float, float]:
    """Return Bonett and Price's interval for the difference between two rates in the same pairs.

    `only_first` and `only_second` count the pairs that just one side won. The method adds one pair
    won by each side, which keeps the interval valid when the counts are small or zero.
    A `power` over 0.5 widens it to what a new sample's interval would stay within that often.
    """
    first = (only_first + 1) / (pairs + 2)
    second = (only_second + 1) / (pairs + 2)
    centre = first - second
    standard_error = math.sqrt((first + second - centre**2) / (pairs + 2))
    z = NormalDist().inv_cdf(1 - alpha / 2) + NormalDist().inv_cdf(power)
    half_width = standard_error * z
    return max(-1.0, centre - half_width), min(1.0, centre + half_width)


def t_quantile(probability: float, degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, probability))


def variance(values: Sequence[float]) -> float:
    """Return the sample variance. The standard library's uses fractions, and is much slower."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


@dataclass(frozen=True)
class Estimate:
    """A mean, and the independent terms of its variance, each with its degrees of freedom."""

    mean: float
    terms: Sequence[tuple[float, int]] | None

    def interval(self, alpha: float) -> tuple[float, float] | None:
        """Return a two-sided t interval, with Satterthwaite's degrees of freedom.

        There is none if the variance is not known.
        """
        if not self.terms:
            return None
        total = sum(term for term, _ in self.terms)
        if total < _NO_VARIANCE:
            return self.mean, self.mean
        degrees_of_freedom = total**2 / sum(term**2 / degrees for term, degrees in self.terms)
        half_width = t_quantile(1 - alpha / 2, degrees_of_freedom) * math.sqrt(total)
        return self.mean - half_width, self.mean + half_width


def stratified(strata: Sequence[Sequence[float]]) -> Estimate:
    """Estimate the stratified mean, in which every stratum weighs the same.

    A stratum of one value has no variance of its own, so it takes the others' pooled variance.
    """
    repeated = [values for values in strata if len(values) > 1]
    singles = len(strata) - len(repeated)
    pooled_degrees = sum(len(values) - 1 for values in repeated)
    terms = []
    for values in repeated:
        degrees = len(values) - 1
        # Once for this stratum's own mean, and once for its share in the pooled variance.
        weight = 1 / len(values) + singles * degrees / pooled_degrees
        terms.append((variance(values) * weight / len(strata) ** 2, degrees))
    return Estimate(fmean(map(fmean, strata)), terms or None)


def difference(new: Sequence[Sequence[float]], old: Sequence[Sequence[float]]) -> Estimate:
    """Estimate the new stratified mean less the old, from unpaired samples of the same strata.

    This is Welch's method, except that a stratum of one value takes the variance of both samples.
    """
    # A mean over both samples' strata would be half the difference, so each value is doubled.
    strata = []
    for values in new:
        strata.append([2 * value for value in values])
    for values in old:
        strata.append([-2 * value for value in values])
    return stratified(strata)


def ratio_bounds(log_bounds: tuple[float, float] | None) -> tuple[float | None, float | None]:
    """Turn an interval for the logarithm of a ratio into one for the ratio."""
    if log_bounds is None:
        return None, None
    low, high = log_bounds
    # With two pairs and a widened level, a bound can be too large for a float.
    return math.exp(min(low, _LARGEST_EXPONENT)), math.exp(min(high, _LARGEST_EXPONENT))


def chance_of_so_few(tables: Iterable[tuple[Rate, Rate]]) -> float:
    """Return the p-value of Fisher's exact test, stratified and one-sided.

    That is how often the second rates would have this few successes in all, if the two rates of
    each stratum were equal.
    """
    import numpy
    from scipy.stats import hypergeom

    # `chances[n]` is the chance of n successes in the second rates of the strata so far.
    chances = numpy.ones(1)
    observed = 0
    for first, second in tables:
        trials = first.total + second.total
        successes = first.count + second.count
        possible_counts = numpy.arange(second.total + 1)
        in_stratum = hypergeom.pmf(possible_counts, trials, successes, second.total)
        chances = numpy.convolve(chances, in_stratum)
        observed += second.count
    return float(chances[: observed + 1].sum())
