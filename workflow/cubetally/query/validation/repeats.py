"""Settles what one file holds twice, by the dataset's `overlap` or else by the table's weights."""

from collections.abc import Hashable

from cubetally.cf.doubts import Doubt
from cubetally.config.specs import DatasetSpec, TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.masks import CellSet, Exclusion, merged
from cubetally.dataset.repeats import Repeat, surplus_cells
from cubetally.query.attachments.paths import area_names
from cubetally.query.validation.needs import Need

UNAFFECTED = ("min", "max")


class RepeatFinder:
    """Finds the copies that each file must leave out, and collects `doubts` about those that are counted."""

    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive) -> None:
        self._policy, self._archive = dataset.overlap, archive
        self._is_by_area = bool(area_names(table.weights))
        self._surplus: dict[Hashable, list[CellSet]] = {}
        self.doubts: list[Doubt] = []

    def exclusions(self, need: Need) -> dict[int, list[Exclusion]]:
        """The copies to leave out, for each of the need's lead files that has some."""
        found: dict[int, list[Exclusion]] = {}
        for group in need.selected_groups if self._policy != "keep" else ():
            for repeat in self._archive.files[group.filesets[0][0]].header.schema.repeats:
                by_area = self._is_by_area and repeat.kind != "steps"
                if not set(repeat.dims) <= set(group.dims) or (by_area and repeat.is_split):
                    continue
                for (at, *_), selected in group.selected.items():
                    surplus = self._surplus_of(at, repeat)
                    if by_area or self._policy != "stop":
                        found.setdefault(at, []).extend(Exclusion(cells, is_copy=True) for cells in surplus)
                    elif any(aggregate.function not in UNAFFECTED for aggregate in need.aggregates) and any(
                        merged([*cells, *selected]) is not None for cells in surplus
                    ):
                        self.doubts.append(_doubt(repeat).in_file(self._archive.path(at)))
        return found

    def _surplus_of(self, at: int, repeat: Repeat) -> list[CellSet]:
        coordinates = self._archive.files[at].header.coordinates
        if (key := (repeat, *(coordinates[name].digest for name in repeat.names))) not in self._surplus:
            self._surplus[key] = surplus_cells(self._archive.unlabelled(at), repeat, self._policy == "last")
        return self._surplus[key]


def _doubt(repeat: Repeat) -> Doubt:
    name, remedy = repeat.names[0], "Set `overlap` to first or last to count them once, or to keep."
    if repeat.kind == "steps":
        return Doubt("steps held twice", name, f"'{name}' holds some steps twice, and both copies count.", remedy)
    seen = f"'{name}' holds a meridian twice, as 0° and 360° do"
    if repeat.kind == "halo":
        seen = f"by '{name}' and '{repeat.names[1]}', the grid repeats cells at its edges (a halo, or a north fold)"
    return Doubt("cells held twice", name, f"{seen}, and both copies count.", remedy)
