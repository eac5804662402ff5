"""What a panel shows: a column, with the columns that describe the spread around it."""

from collections.abc import Sequence
from dataclasses import dataclass

from cubetally.config.specs import EACH_VARIABLE
from cubetally.errors import UserError
from cubetally.expressions.parser import parse_column
from cubetally.expressions.tree import Aggregate, Node, Number, aggregates, show
from cubetally.statistics.registry import SIGNATURES, STATISTICS
from cubetally.tables.table import Column

RANKS = {"min": 0.0, "median": 0.5, "max": 1.0}
SIGNED_STATISTICS = ("slope", "corr", "cov")
LONGEST_LABEL = 32


@dataclass(frozen=True, eq=False)
class Measure:
    """A column and the bands around it, such as a median between two quantiles."""

    column: Column | None  # None: a band alone
    bands: tuple[tuple[Column, Column], ...] = ()  # low and high, the widest first

    @property
    def columns(self) -> list[Column]:
        """The central column, if any, and then those of the bands."""
        return [*([self.column] if self.column else []), *(column for band in self.bands for column in band)]

    @property
    def name(self) -> str:
        return self.column.name if self.column else band_name(self.bands[0])

    @property
    def title(self) -> str:
        """The column's long name, or else its name."""
        return (self.column and self.column.long_name) or self.name

    @property
    def has_interval(self) -> bool:
        """Whether its band is that of the table's `interval`."""
        return bool(self.bands and self.bands[0][0].interval_of)

    @property
    def quantity(self) -> str:
        """The name on the value axis. With quantiles, it is what the columns are statistics of, if that is short."""
        if self.title != self.name and len(self.title) <= LONGEST_LABEL:
            return self.title
        if not self.bands or self.has_interval:
            return self.name
        aggregate, family = _parts(self.columns[0])
        operand = show(aggregate.operands[0]) if aggregate else ""
        is_plain = family == f"<{operand}>" and operand != EACH_VARIABLE
        return operand if is_plain and len(operand) <= LONGEST_LABEL else self.name

    @property
    def definition(self) -> str:
        """The column's expression, for a subtitle. Empty if that would say nothing."""
        if not self.column or f"({EACH_VARIABLE})" in self.column.expression:
            return ""
        statistic = statistic_of(self.column)
        is_plain = self.name == statistic or self.column.expression.replace("`", "") == f"{statistic}({self.name})"
        return self.column.expression if is_plain else f"{self.name} = {self.column.expression}"


def band_name(band: tuple[Column, Column]) -> str:
    """A band as the legend names it: "p05 to p95", "95% interval"."""
    if band[0].level:
        return f"{100 * band[0].level:g}% interval"
    return f"{band[0].name} to {band[1].name}"


def statistic_of(column: Column) -> str | None:
    """The function of a column's only aggregate, or None if it has none or several."""
    aggregate, _ = _parts(column)
    return aggregate.function if aggregate else None


def keeps_units(column: Column) -> bool:
    """Whether a column is a statistic in the units of its variable."""
    name = statistic_of(column)
    return name is not None and STATISTICS[name].keeps_units


def is_signed(column: Column, has_negatives: bool) -> bool:
    """Whether zero is the column's natural middle: it is a trend or correlation, or a difference with negatives."""

    def signed(node: Node) -> bool:
        operands, operator = getattr(node, "operands", ()), getattr(node, "operator", None)
        if isinstance(node, Aggregate):
            return node.function in SIGNED_STATISTICS or (has_negatives and signed(node.operands[0]))
        if operator == "-" and len(operands) == 2:  # less a number, it is a change of units
            return has_negatives and not any(isinstance(operand, Number) for operand in operands)
        return operator in ("*", "/") and any(map(signed, operands))

    tree = _tree(column)
    return tree is not None and signed(tree)


def interval_around(column: Column, among: Sequence[Column]) -> tuple[Column, Column] | None:
    """The columns that the table's `interval` adds to this one."""
    bounds = [other for other in among if other.interval_of == column.name]
    return (bounds[0], bounds[1]) if len(bounds) == 2 else None


def banded(columns: Sequence[Column], among: Sequence[Column] = ()) -> list[Measure]:
    """The columns as measures: one quantity's quantiles, minimum and maximum become bands around its centre.

    A column whose interval is `among` those given has that as its band instead.
    """
    families: dict[str, list[Column]] = {}
    measures = {column.name: Measure(column) for column in columns}
    for column in columns:
        if interval := interval_around(column, among):
            measure = Measure(column, (interval,))
            measures.update(dict.fromkeys((each.name for each in measure.columns), measure))
        elif column.interval_of:
            continue
        elif _rank(column) is not None or statistic_of(column) == "mean":
            families.setdefault(_parts(column)[1], []).append(column)
    for family in families.values():
        ranked = sorted((column for column in family if _rank(column) is not None), key=lambda c: _rank(c) or 0)
        lows = [column for column in ranked if (_rank(column) or 0) < 0.5]
        highs = [column for column in reversed(ranked) if (_rank(column) or 0) > 0.5]
        pairs = min(len(lows), len(highs))
        if not pairs:
            continue
        centres = [c for c in ranked if _rank(c) == 0.5] + [c for c in family if _rank(c) is None]
        measure = Measure(centres[0] if centres else None, tuple(zip(lows[-pairs:], highs[-pairs:], strict=True)))
        measures.update(dict.fromkeys((column.name for column in measure.columns), measure))
    return list(dict.fromkeys(measures.values()))


def _rank(column: Column) -> float | None:
    """The quantile that a column is: 0 for a minimum, 1 for a maximum. None for other statistics."""
    aggregate, _ = _parts(column)
    if aggregate is None:
        return None
    return float(dict(aggregate.options)["q"]) if aggregate.function == "quantile" else RANKS.get(aggregate.function)


def _parts(column: Column) -> tuple[Aggregate | None, str]:
    """The column's only aggregate, and what is left of its expression without the choice of statistic."""
    tree = _tree(column)
    if tree is None or len(found := aggregates(tree)) != 1:
        return None, ""
    return found[0], show(tree).replace(show(found[0]), f"<{show(found[0].operands[0])}>")


def _tree(column: Column) -> Node | None:
    try:
        return parse_column(column.expression, SIGNATURES)
    except UserError:
        return None
