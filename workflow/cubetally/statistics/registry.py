"""The aggregates that expressions may call, and the states that they are read from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cubetally.expressions.tree import Signature
from cubetally.expressions.values import Values
from cubetally.statistics.extremes import Extremes
from cubetally.statistics.moments import Comoments, Moments
from cubetally.statistics.quantiles import Quantiles
from cubetally.statistics.state import State
from cubetally.statistics.sums import Counts, Sums


@dataclass(frozen=True)
class Option:
    name: str
    default: float | None  # None makes it required
    problem: Callable[[float, bool], str | None]  # given the value, and whether the table has weights


@dataclass(frozen=True)
class Statistic:
    """Statistics with the same state, operands and use of weights share one state."""

    state: type[State]
    read: Callable[..., Values]  # given the state, and the options by name
    weighted: bool = True  # uses the table's weights
    keeps_units: bool = False  # the result has the units of the operand
    options: tuple[Option, ...] = ()

    @property
    def signature(self) -> Signature:
        return Signature(self.state.operands, tuple((option.name, option.default) for option in self.options))

    def problem(self, options: Mapping[str, float], weighted: bool) -> str | None:
        """Why these options cannot be used, if so."""
        problems = (each.problem(options[each.name], weighted) for each in self.options if each.name in options)
        return next(filter(None, problems), None)

    def finish(self, state: State, options: Mapping[str, float]) -> Values:
        """A value for each row: float64, int64, or Python ints past 64 bits."""
        with np.errstate(all="ignore"):
            return self.read(state, **{each.name: options.get(each.name, each.default) for each in self.options})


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


DDOF = Option("ddof", 0, _ddof_problem)
Q = Option("q", None, _q_problem)

STATISTICS: dict[str, Statistic] = {
    "count": Statistic(Counts, Counts.count, weighted=False),
    "missing": Statistic(Counts, Counts.missing, weighted=False),
    "min": Statistic(Extremes, Extremes.min, weighted=False, keeps_units=True),
    "max": Statistic(Extremes, Extremes.max, weighted=False, keeps_units=True),
    "sum": Statistic(Sums, Sums.sum),
    "mean": Statistic(Sums, Sums.mean, keeps_units=True),
    "var": Statistic(Moments, Moments.var, options=(DDOF,)),
    "std": Statistic(Moments, Moments.std, keeps_units=True, options=(DDOF,)),
    "median": Statistic(Quantiles, Quantiles.median, keeps_units=True),
    "quantile": Statistic(Quantiles, Quantiles.quantile, keeps_units=True, options=(Q,)),
    "cov": Statistic(Comoments, Comoments.cov),
    "corr": Statistic(Comoments, Comoments.corr),
    "slope": Statistic(Comoments, Comoments.slope),
}
SIGNATURES: dict[str, Signature] = {name: statistic.signature for name, statistic in STATISTICS.items()}
STATES: dict[str, type[State]] = {statistic.state.name: statistic.state for statistic in STATISTICS.values()}
