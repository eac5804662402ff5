"""What planning hands to the engine about absent steps, and which aggregates depend on it."""

from dataclasses import dataclass

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.expressions.tree import Aggregate, Operation

COVERAGE = "coverage"


@dataclass(frozen=True, eq=False)
class StepCounts:
    """The cells that the files have for some aggregates, and would have if no step were absent.

    `keys` are those of the table's keys on which the ratio of the two depends.
    """

    aggregates: tuple[Aggregate, ...]
    variables: tuple[str, ...]  # in a table with a row per variable
    keys: tuple[Categorical, ...]
    present: np.ndarray
    expected: np.ndarray


def coverage_of(aggregate: Aggregate, min_coverage: float | None) -> Aggregate | None:
    """The `coverage` that an aggregate is, or that decides whether it is missing. None if there is none."""
    if aggregate.function == COVERAGE:
        return aggregate
    if not min_coverage or aggregate.function in ("count", "missing"):
        return None
    operands = aggregate.operands
    # A comparison is missing where either side is.
    return Aggregate(COVERAGE, (operands[0] if len(operands) == 1 else Operation("==", operands),))
