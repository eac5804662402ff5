"""Every statistic that an expression may call: the state that it keeps, and how its value is read from that state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubetally.errors import unknown
from cubetally.expressions.tree import Aggregate, Signature
from cubetally.expressions.values import Values
from cubetally.statistics import integers
from cubetally.statistics.arg_extremes import ArgMax, ArgMin
from cubetally.statistics.extremes import Extremes
from cubetally.statistics.moments import Comoments, Moments
from cubetally.statistics.quantiles import METHODS, Quantiles
from cubetally.statistics.spells import Spells
from cubetally.statistics.state import State
from cubetally.statistics.sums import Counts, Sums


@dataclass(frozen=True)
class Option:
    """A number or word that is given to a statistic, such as the `q` of a quantile."""

    name: str
    default: float | str | None  # None makes it required
    problem: Callable[[Any, bool], str | None]  # given the value, and whether the table has weights


@dataclass(frozen=True)
class Statistic:
    """One aggregate function. Those with the same state, operands and use of weights share one state in a table."""

    state: type[State]  # defines chunk and combine
    finalize: Callable[..., Values]  # given the state, and the options by name
    weighted: bool = True  # uses the table's weights
    keeps_units: bool = False  # the result has the units of the operand
    options: tuple[Option, ...] = ()
    why_not_weighted: str | None = None  # if a table with weights cannot have it

    @property
    def why_not_resampled(self) -> str | None:
        """Why a table with an `interval` cannot have it, if so."""
        if self.state is Spells:
            return "a spell runs on from one file or year into the next"
        return "the steps that are absent belong to no file" if self.finalize is _coverage else None

    @property
    def signature(self) -> Signature:
        """How the statistic is called in an expression."""
        operands = 1 if self.state is Spells else self.state.operands  # the query supplies the others
        return Signature(operands, tuple((option.name, option.default) for option in self.options))

    def problem(self, options: Mapping[str, float | str], weighted: bool) -> str | None:
        """Why these options cannot be used, if so."""
        if weighted and self.why_not_weighted:
            return self.why_not_weighted
        problems = (each.problem(options[each.name], weighted) for each in self.options if each.name in options)
        return next(filter(None, problems), None)


def _ddof_problem(ddof: float, weighted: bool) -> str | None:
    if not (ddof >= 0 and float(ddof).is_integer()):
        return f"ddof must be a whole number from 0 up, not {ddof:g}."
    if ddof and weighted:
        return "ddof cannot be used with weights, which do not count observations. Remove ddof or the weights."
    return None


def _q_problem(q: float, weighted: bool) -> str | None:
    if 0 <= q <= 1:
        return None
    hint = f" For that percentile, write {q / 100:g}." if 1 < q <= 100 else ""
    return f"q must lie between 0 and 1, not {q:g}.{hint}"


def _method_problem(method: str, weighted: bool) -> str | None:
    if method not in METHODS:
        return unknown("method", method, METHODS)
    if weighted and method != "inverted_cdf":
        return f"with weights, a quantile's method is 'inverted_cdf', as in NumPy. Remove '{method}' or the weights."
    return None


def _length_problem(n: float, weighted: bool) -> str | None:
    return None if 1 <= n < 2**31 and not n % 1 else f"n must be a whole number of steps from 1 up, not {n:g}."


UNCOUNTED = (
    "pvalue cannot be used with weights, which do not count observations. Make a table of the weighted means first, "
    "and test those in a table `from` it."
)
DDOF = Option("ddof", 0, _ddof_problem)
Q = Option("q", None, _q_problem)
METHOD = Option("method", "linear", _method_problem)
LENGTH = Option("n", None, _length_problem)
ALONG = Option("along", "time", lambda _along, _weighted: None)


def defined_where(values: np.ndarray, defined: np.ndarray) -> Values:
    """A statistic's values as float64, int64 or Python ints, missing where they are not `defined`."""
    if values.dtype.kind == "f":
        return Values(np.where(defined, values, np.nan) + np.float64(0))  # the sum also turns -0.0 into 0.0
    if defined.all():
        return Values(integers.narrowed(values))
    return Values(integers.narrowed(np.where(defined, values, 0)), ~defined)


def _count(state: Counts) -> Values:
    return Values(state.valid)


def _missing(state: Counts) -> Values:
    return Values(state.existing - state.valid)


def _coverage(state: Counts) -> Values:
    """The valid share of the cells that exist. The engine then allows for absent steps."""
    return Values(state.valid / np.maximum(state.existing, 1))


def _min(state: Extremes) -> Values:
    return defined_where(state.low, state.low <= state.high)


def _max(state: Extremes) -> Values:
    return defined_where(state.high, state.low <= state.high)


def _place(state: ArgMax) -> Values:
    return defined_where(state.place, state.seen > 0)


def _sum(state: Sums) -> Values:
    return defined_where(state.total, state.count > 0)


def _mean(state: Sums) -> Values:
    return defined_where(integers.as_floats(state.total) / state.weight, state.weight > 0)


def _var(state: Moments, ddof: float) -> Values:
    return defined_where(state.squares / (state.weight - ddof), state.weight > ddof)


def _std(state: Moments, ddof: float) -> Values:
    return Values(np.sqrt(_var(state, ddof).data))


def _median(state: Quantiles) -> Values:
    return state.quantile(0.5)


def _cov(state: Comoments) -> Values:
    return defined_where(state.products / state.weight, state.weight > 0)


def _corr(state: Comoments) -> Values:
    scale = np.sqrt(state.squares_a) * np.sqrt(state.squares_b)
    return defined_where(np.clip(state.products / scale, -1, 1), (scale > 0) & (scale < np.inf))


def _slope(state: Comoments) -> Values:
    """The least-squares slope of the first operand against the second."""
    return defined_where(state.products / state.squares_b, (state.squares_b > 0) & (state.squares_b < np.inf))


def _intercept(state: Comoments) -> Values:
    return Values(state.mean_a - _slope(state).data * state.mean_b)


def _pvalue(state: Comoments) -> Values:
    """The two-sided t-test of the slope, for independent errors."""
    from scipy.special import stdtr

    freedom, r = state.weight - 2, np.abs(_corr(state).data)
    return defined_where(2 * stdtr(freedom, -r * np.sqrt(freedom / ((1 - r) * (1 + r)))), freedom > 0)


def _longest_spell(state: Spells, along: str) -> Values:
    return Values(state.tally().longest)


def _spells(state: Spells, n: int, along: str) -> Values:
    return Values(state.tally().number)


def _spell_steps(state: Spells, n: int, along: str) -> Values:
    return Values(state.tally().steps)


STATISTICS: dict[str, Statistic] = {
    "count": Statistic(Counts, finalize=_count, weighted=False),
    "missing": Statistic(Counts, finalize=_missing, weighted=False),
    "coverage": Statistic(Counts, finalize=_coverage, weighted=False),
    "min": Statistic(Extremes, finalize=_min, weighted=False, keeps_units=True),
    "max": Statistic(Extremes, finalize=_max, weighted=False, keeps_units=True),
    "argmin": Statistic(ArgMin, finalize=_place, weighted=False),
    "argmax": Statistic(ArgMax, finalize=_place, weighted=False),
    "sum": Statistic(Sums, finalize=_sum),
    "mean": Statistic(Sums, finalize=_mean, keeps_units=True),
    "var": Statistic(Moments, finalize=_var, options=(DDOF,)),
    "std": Statistic(Moments, finalize=_std, keeps_units=True, options=(DDOF,)),
    "median": Statistic(Quantiles, finalize=_median, keeps_units=True),
    "quantile": Statistic(Quantiles, finalize=Quantiles.quantile, keeps_units=True, options=(Q, METHOD)),
    "cov": Statistic(Comoments, finalize=_cov),
    "corr": Statistic(Comoments, finalize=_corr),
    "slope": Statistic(Comoments, finalize=_slope),
    "intercept": Statistic(Comoments, finalize=_intercept, keeps_units=True),
    "pvalue": Statistic(Comoments, finalize=_pvalue, why_not_weighted=UNCOUNTED),
    "longest_spell": Statistic(Spells, finalize=_longest_spell, weighted=False, options=(ALONG,)),
    "spells": Statistic(Spells, finalize=_spells, weighted=False, options=(LENGTH, ALONG)),
    "spell_steps": Statistic(Spells, finalize=_spell_steps, weighted=False, options=(LENGTH, ALONG)),
}
SIGNATURES: dict[str, Signature] = {name: statistic.signature for name, statistic in STATISTICS.items()}
STATES: dict[str, type[State]] = {statistic.state.name: statistic.state for statistic in STATISTICS.values()}


def finalize(aggregate: Aggregate, state: State) -> Values:
    """The aggregate's value for each row of its state: float64, int64, or Python ints past 64 bits."""
    statistic, given = STATISTICS[aggregate.function], dict(aggregate.options)
    options = {option.name: given.get(option.name, option.default) for option in statistic.options}
    with np.errstate(all="ignore"):
        return statistic.finalize(state, **options)
