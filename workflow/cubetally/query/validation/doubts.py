"""Picks, from the doubts in the files' headers, those that concern a table."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from cubetally.cf.doubts import AREA_WEIGHTS, Doubt
from cubetally.cf.lookup import own_axis
from cubetally.config.naming import AXES, split_part
from cubetally.config.specs import TableSpec
from cubetally.dataset.archive import Archive
from cubetally.query.attachments.paths import CELL_AREAS, area_names
from cubetally.query.validation.names import key_inputs
from cubetally.query.validation.needs import FileGroup, Need


def header_doubts(
    table: TableSpec, archive: Archive, needs: Sequence[Need], attached: Collection[str], all_coordinates: bool
) -> Iterator[Doubt]:
    """The doubts about what the table reads of each selected file.

    With `all_coordinates`, the caller hands those out with the cells. A doubt about one that is not used only warns.
    """
    for need in needs:
        for group in need.selected_groups:
            for place, member in enumerate(group.filesets[0]):
                if not (doubts := archive.files[member].header.schema.doubts):
                    continue
                used = _used_names(table, need, group, attached)
                # Attachments are matched on whichever coordinates both files have.
                passed_on = _coordinates(group) if all_coordinates or attached else set()
                for doubt in doubts:
                    if not doubt.concerns(used, group.dims):
                        if not doubt.concerns(passed_on, group.dims):
                            continue
                        doubt = replace(doubt, stops=False)
                    yield from (doubt.in_file(archive.path(fileset[place])) for fileset in group.selected)


def _used_names(table: TableSpec, need: Need, group: FileGroup, attached: Collection[str]) -> set[str]:
    """The variables that a need's numbers depend on, by their names in the group's files."""
    ds = group.ds
    names = {*need.variables, *key_inputs(table), *table.select, *table.weights}
    names |= {split_part(name)[0] for name in names}
    if "area" in table.weights and not area_names(attached):
        names.add(AREA_WEIGHTS)
        if ds.variables.keys().isdisjoint(("area", "areaCell", *CELL_AREAS)):  # so they are computed
            names |= {"lat", "lon"}
    meant = (own_axis(ds, name, group.dims) if name in AXES else ds.find(name) for name in names)
    return names.difference(AXES) | {found.name for found in meant if found}


def _coordinates(group: FileGroup) -> set[str]:
    """The coordinates of the group's cells, and the 1-D variables that may be such."""
    return {
        name
        for name, found in group.ds.variables.items()
        if set(found.dims) <= set(group.dims) and (found.role == "coordinate" or len(found.dims) == 1 < len(group.dims))
    }
