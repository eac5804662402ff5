"""The bootstrap of states: what a row's state would be, had its units been drawn again with replacement.

A unit is what is resampled whole, such as a file. A row's draws depend on its number of units alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from cubetally.statistics.moments import Comoments, Moments
from cubetally.statistics.quantiles import Quantiles
from cubetally.statistics.state import State
from cubetally.statistics.sums import Counts, Sums

SEED = 0
DRAWS_AT_ONCE = 2**18
CANCELLED = 1e-13  # a sum of squares that shrinks to this part of its terms is zero but for rounding


@dataclass(frozen=True, eq=False)
class Draws:
    """Some resamples of n units: a row of n positions for each."""

    positions: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each unit is drawn, with a column for each resample."""
        samples, units = self.positions.shape
        flat = self.positions + units * np.arange(samples)[:, None]
        return np.bincount(flat.ravel(), minlength=flat.size).reshape(samples, units).T.astype(np.float64)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each row of units, the sum of the drawn values in each resample.

        The values are cut into two parts whose sums are exact, so no bit depends on the order in which BLAS adds.
        """
        bits = 53 - values.shape[1].bit_length()
        rest, total = values.astype(np.float64), np.zeros((len(values), len(self.positions)))
        exponents = np.frexp(np.abs(rest).max(axis=1, keepdims=True))[1]
        for shift in (bits - exponents, 2 * bits - exponents):
            if rest.any():
                whole = np.rint(np.ldexp(rest, shift))
                total += np.ldexp(whole @ self.counts, -shift)
                rest = rest - np.ldexp(whole, -shift)
        return total


def draws_of(units: int, samples: int, most: int) -> Iterator[Draws]:
    """The same `samples` resamples on every call, at most `most` at a time."""
    step = max(DRAWS_AT_ONCE // units, 1)
    for start in range(0, samples, step):
        draws = _drawn(units, start, min(step, samples - start))
        if most >= len(draws.positions):
            yield draws
        else:
            yield from (Draws(draws.positions[at : at + most]) for at in range(0, len(draws.positions), most))


@lru_cache(maxsize=2)
def _drawn(units: int, start: int, samples: int) -> Draws:
    return Draws(np.random.default_rng([SEED, units, start]).integers(units, size=(samples, units)))


def is_additive(state: State) -> bool:
    """Whether its resamples are products of matrices, for which the drawn states need not be copied."""
    if not isinstance(state, Counts | Sums | Moments | Comoments):
        return False
    return all(field.dtype.kind != "O" and np.isfinite(field).all() for field in vars(state).values())


def resampled(state: State, draws: Draws) -> State:
    """`state` holds the units of one row after another. The result holds the resamples of one row after another."""
    samples, units = draws.positions.shape
    if not is_additive(state):
        rows = len(state) // units
        drawn = state.take((units * np.arange(rows)[:, None, None] + draws.positions).ravel())
        if isinstance(drawn, Quantiles):  # they are read once and then dropped, so there is no need to thin them
            drawn = replace(drawn, exact=True)
        return type(state).combine([drawn], [np.repeat(np.arange(rows * samples), units)], rows * samples)
    fields = [field.reshape(-1, units) for field in vars(state).values()]
    if isinstance(state, Moments | Comoments):
        fields = _moments(draws, fields[0], fields[1 : 1 + state.operands], fields[1 + state.operands :])
    else:
        fields = list(map(draws.sums, fields))
    return type(state)(*map(np.ravel, fields))


def _moments(draws: Draws, weight: np.ndarray, means: list[np.ndarray], products: list[np.ndarray]) -> list[np.ndarray]:
    """The fields of resampled Moments or Comoments. About the mean of a row's units, they are plain sums."""
    total, own = draws.sums(weight), weight.sum(axis=1, keepdims=True)
    centres = [(weight * mean).sum(axis=1, keepdims=True) / (own + (own == 0)) for mean in means]
    offsets = [mean - centre for mean, centre in zip(means, centres, strict=True)]
    shifts = [draws.sums(weight * offset) / (total + (total == 0)) for offset in offsets]
    fields = [total, *(centre + shift for centre, shift in zip(centres, shifts, strict=True))]
    for (a, b), product in zip([(0, 0), (1, 1), (0, 1)], products, strict=False):
        terms = draws.sums(product + weight * offsets[a] * offsets[b])
        centred = terms - total * shifts[a] * shifts[b]
        fields.append(np.where(np.abs(centred) > CANCELLED * np.abs(terms), centred, 0))
    return fields


def percentiles(values: np.ndarray, shares: tuple[float, ...]) -> list[np.ndarray]:
    """For each share, that quantile of each row's values that are not NaN, as `np.nanquantile` but much faster."""
    ordered = np.sort(values, axis=1)
    last, rows = np.maximum((ordered == ordered).sum(axis=1) - 1, 0), np.arange(len(values))
    found = []
    for share in shares:
        place = share * last
        below, above = ordered[rows, np.floor(place).astype(np.intp)], ordered[rows, np.ceil(place).astype(np.intp)]
        with np.errstate(invalid="ignore"):
            between = below + (above - below) * (place % 1)
        found.append(np.where(np.isinf(below), below, between))
    return found
