"""Picks, from the doubts in the files' headers, those that concern a table."""

from collections.abc import Collection, Iterator, Sequence

from cubetally.cf.doubts import AREA_WEIGHTS, Doubt
from cubetally.cf.lookup import own_axis
from cubetally.config.naming import AXES, split_part
from cubetally.config.specs import TableSpec
from cubetally.dataset.archive import Archive
from cubetally.query.attachments.paths import area_names
from cubetally.query.validation.names import key_inputs
from cubetally.query.validation.needs import FileGroup, Need


def header_doubts(
    table: TableSpec, archive: Archive, needs: Sequence[Need], attached: Collection[str], all_coordinates: bool
) -> Iterator[Doubt]:
    """The doubts about what the table reads of each selected file. With `all_coordinates`, it reads all of those."""
    for need in needs:
        for group in need.selected_groups:
            for place, member in enumerate(group.filesets[0]):
                if not (doubts := archive.files[member].header.schema.doubts):
                    continue
                used = _used_names(table, need, group, attached, all_coordinates)
                for doubt in doubts:
                    if doubt.concerns(used, group.dims):
                        yield from (doubt.in_file(archive.path(fileset[place])) for fileset in group.selected)


def _used_names(
    table: TableSpec, need: Need, group: FileGroup, attached: Collection[str], all_coordinates: bool
) -> set[str]:
    """The variables that a need's numbers depend on, by their names in the group's files."""
    ds = group.ds
    names = {*need.variables, *key_inputs(table), *table.select, *table.weights}
    names |= {split_part(name)[0] for name in names}
    if attached:  # which are matched on coordinates
        all_coordinates = True
    if "area" in table.weights and not area_names(attached):
        names |= {AREA_WEIGHTS}
    if all_coordinates:
        names.update(
            name
            for name, found in ds.variables.items()
            if found.role == "coordinate" and set(found.dims) <= set(group.dims)
        )
    meant = (own_axis(ds, name, group.dims) if name in AXES else ds.find(name) for name in names)
    return names.difference(AXES) | {found.name for found in meant if found}
