"""The statistical methods. scipy is slow to import, so each asks for it late."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

ALPHA = 0.05


@dataclass(frozen=True)
class Rate:
    """A count out of a total, with its 95% Wilson interval."""

    count: int
    total: int
    low: float | None
    high: float | None

    @classmethod
    def of(cls, count: int, total: int) -> "Rate":
        if total == 0:
            return cls(0, 0, None, None)
        z = NormalDist().inv_cdf(1 - ALPHA / 2)
        centre = (count + z * z / 2) / (total + z * z)
        half = z * math.sqrt(count * (total - count) / total + z * z / 4) / (total + z * z)
        return cls(count, total, max(0.0, centre - half), min(1.0, centre + half))

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None


def paired_difference(
    only_first: float, only_second: float, pairs: int, alpha: float, power: float = 0.5
) -> tuple[float, float]:
    """Bonett and Price's interval for the difference between two rates in the same pairs.

    It adds one pair won by each side, which keeps it honest when counts are small or zero. A
    `power` over 0.5 widens it to what a new sample's interval would stay within that often.
    """
    first, second = (only_first + 1) / (pairs + 2), (only_second + 1) / (pairs + 2)
    centre = first - second
    error = math.sqrt((first + second - centre**2) / (pairs + 2))
    half = error * (NormalDist().inv_cdf(1 - alpha / 2) + NormalDist().inv_cdf(power))
    return max(-1.0, centre - half), min(1.0, centre + half)


def t_quantile(probability: float, freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


def variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


@dataclass(frozen=True)
class Estimate:
    """A mean, and the independent terms of its variance, each with its degrees of freedom."""

    mean: float
    terms: Sequence[tuple[float, int]] | None

    def interval(self, alpha: float) -> tuple[float, float] | None:
        """A two-sided t interval, with Satterthwaite's degrees of freedom."""
        if not self.terms:
            return None
        total = sum(term for term, _ in self.terms)
        if total < 1e-24:
            return self.mean, self.mean
        freedom = total**2 / sum(term**2 / degrees for term, degrees in self.terms)
        half = t_quantile(1 - alpha / 2, freedom) * math.sqrt(total)
        return self.mean - half, self.mean + half


def difference(new: Sequence[Sequence[float]], old: Sequence[Sequence[float]]) -> Estimate:
    """Between two sets of the same strata. Single values in one borrow from the other too."""
    signed = [
        *([2 * v for v in values] for values in new),
        *([-2 * v for v in values] for values in old),
    ]
    return stratified(signed)


def stratified(strata: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the strata's means. A stratum of one value borrows the others' variance."""
    repeated = [values for values in strata if len(values) > 1]
    freedom = sum(len(values) - 1 for values in repeated)
    singles = len(strata) - len(repeated)
    terms = [
        (
            variance(values)
            * (1 / len(values) + singles * (len(values) - 1) / freedom)
            / len(strata) ** 2,
            len(values) - 1,
        )
        for values in repeated
    ]
    return Estimate(fmean(map(fmean, strata)), terms or None)


def chance_of_so_few(tables: Iterable[tuple[Rate, Rate]]) -> float:
    """Fisher's exact test, stratified and one-sided: how often the second rates would have this
    few successes in all, if each stratum's two rates were equal."""
    import numpy
    from scipy.stats import hypergeom

    chances, seen = numpy.ones(1), 0
    for first, second in tables:
        counts = numpy.arange(second.total + 1)
        both = first.total + second.total, first.count + second.count
        chances = numpy.convolve(chances, hypergeom.pmf(counts, *both, second.total))
        seen += second.count
    return float(chances[: seen + 1].sum())
