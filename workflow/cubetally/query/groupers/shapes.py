"""Groups that are regions: a cell is in those that hold its centre."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cubetally.cf.dataset import VariableMeta
from cubetally.config.naming import grouping_inputs
from cubetally.config.specs import Shapes
from cubetally.errors import listing
from cubetally.expressions.values import Values
from cubetally.query.groupers.base import EncodedGroups, Grouper
from cubetally.query.places.regions import Regions, load_shapes
from cubetally.query.places.vector_files import side_files
from cubetally.tables.table import Table


class ShapeGrouper(Grouper):
    """One group for each region of a file, which is read when it is first needed."""

    may_overlap = True

    def __init__(self, name: str, spec: Shapes) -> None:
        super().__init__(name, grouping_inputs(spec))
        self._spec = spec

    def __reduce__(self) -> tuple[object, ...]:
        """A loader's worker process reads the file itself, for the regions hold a lock."""
        return type(self), (self.name, self._spec)

    def factorize(self, values: Sequence[Values], metas: Sequence[VariableMeta]) -> EncodedGroups:
        lat, lon = values
        return EncodedGroups.of_members(self.name, self._levels, *self._regions.holds(lat.floats(), lon.floats()))

    @property
    def level_count(self) -> int:
        return len(self._levels)

    @property
    def files(self) -> tuple[str, ...]:
        return (self._spec.path, *side_files(self._spec.path))

    def relative_to(self, folder: Path) -> Grouper:
        return type(self)(self.name, replace(self._spec, path=str(folder / self._spec.path)))

    def absent_groups(self, table: Table) -> list[str]:
        present = self._levels_in(table)
        warnings = list(self._regions.warnings)
        if absent := [name for name in self._regions.names if name not in present]:
            hint = " With `cells: fraction`, a region needs no cell's centre." if self._spec.cells == "centre" else ""
            warnings.append(
                f"tables.{table.name} has no rows for {listing(absent)}: no selected cell lies in these regions.{hint}"
            )
        return warnings

    @cached_property
    def _regions(self) -> Regions:
        return load_shapes(self._spec)

    @cached_property
    def _levels(self) -> np.ndarray:
        return np.array(self._regions.names)
