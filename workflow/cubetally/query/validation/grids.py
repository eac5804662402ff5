"""Doubts about tables that mix grids: a coordinate that is not the data's, or a map of files on different grids."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.doubts import Doubt
from cubetally.cf.levels import locate
from cubetally.cf.lookup import lookup, own_axis
from cubetally.config.naming import FILE_KEY
from cubetally.config.specs import TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.coordinates import agree
from cubetally.query.validation.names import key_inputs
from cubetally.query.validation.needs import FileGroup, Need

MOST_GRIDS = 20  # that are compared with each other


def crossed_coordinates(table: TableSpec, archive: Archive, needs: Sequence[Need]) -> Iterator[Doubt]:
    """Doubts about a position or time on other dimensions than the data, as tie points and a mesh's nodes are."""
    keys = () if table.per_variable else key_inputs(table)  # a row per variable leaves such a key empty
    for need in needs:
        for group in need.selected_groups if need.reads_data else ():
            for name in dict.fromkeys([*need.variables, *keys, *table.select]):
                found = _position(group.ds, name, group.lead_dims)
                if found is None or not (own := _unplaced_dims(group, found)):
                    continue
                only_selects = name not in (*need.variables, *keys)
                if only_selects and found.name in found.dims:
                    continue  # a selection passes over the variables that lack its axis
                effect = "The selection is not applied to it" if only_selects else "Each cell would meet every value"
                doubt = Doubt(
                    "coordinate on other dimensions",
                    found.name,
                    f"'{found.name}' lies along '{found.dims[-1]}' but '{need.lead}' along '{own[-1]}', as with tie "
                    f"points or the nodes of a mesh. {effect}.",
                    "`attach` the cells' own coordinate, or `rename` the dimension if the two are one.",
                    stops=not only_selects,
                )
                yield from (doubt.in_file(archive.path(fileset[0])) for fileset in group.selected)


def _position(ds: Dataset, name: str, dims: tuple[str, ...]) -> Variable | None:
    """The latitude, longitude or time that a name means or is a part of, if it lies along other dimensions too."""
    found = lookup(ds, name, dims)
    if found is not None and found.name not in ds.variables:
        found = lookup(ds, name.rpartition(".")[0], dims)
    if found is None or not (found.meta.axis or found.meta.kind == "time"):
        return None
    return found if any(dim not in dims and ds.sizes[dim] > 1 for dim in found.dims) else None


def _unplaced_dims(group: FileGroup, coordinate: Variable) -> list[str]:
    """The lead's dimensions that the coordinate should have described, since no other coordinate does."""
    ds, is_time = group.ds, coordinate.meta.kind == "time"
    other_axes = (own_axis(ds, axis, group.lead_dims) for axis in (("lat", "lon") if is_time else ("time",)))
    placed = {*coordinate.dims, *(dim for axis in other_axes if axis for dim in axis.dims)}
    if coordinate.name in coordinate.dims or is_time:  # a profile may well be spread over a map, or over time
        placed |= {dim for each in ds.variables.values() if each.role == "coordinate" for dim in each.dims}
    if is_time and coordinate.name in coordinate.dims:
        return []
    return [dim for dim in group.lead_dims if dim not in placed and ds.sizes[dim] > 1]


def different_grids(table: TableSpec, archive: Archive, needs: Sequence[Need]) -> Iterator[Doubt]:
    """Doubts about rows that are keyed on the grid, and pool files whose grids differ. Tiles of one grid do not."""
    keys = [name for name in table.by if name not in table.groupings]
    if not keys or FILE_KEY in keys:
        return
    for need in needs:
        for axis in ("lat", "lon"):
            grids: dict[Hashable, dict[bytes, tuple[int, str]]] = {}  # for the labels of a row, a file of each grid
            for group in need.selected_groups:
                if (name := _keyed_axis(group, axis, keys)) is None:
                    continue
                for at, *_ in group.selected:
                    _, labels, header = archive.files[at]
                    if name in header.coordinates:
                        alike = grids.setdefault(tuple(map(labels.get, keys)), {})
                        alike.setdefault(header.coordinates[name].rough, (at, name))
            for alike in grids.values():
                if pair := _clashing(archive, list(alike.values())[:MOST_GRIDS]):
                    yield _mixed(archive, *pair)
                    return


def _keyed_axis(group: FileGroup, axis: str, keys: list[str]) -> str | None:
    """The name of the files' latitude or longitude, if the keys are an axis of its grid or all its dimensions."""
    found, other = (own_axis(group.ds, each, group.dims) for each in (axis, "lon" if axis == "lat" else "lat"))
    if found is None or not found.dims or not set(found.dims) <= set(group.dims):
        return None
    if len(found.dims) > 1:
        is_keyed = set(found.dims) <= set(keys) or {"lat", "lon"} <= set(keys)
    else:
        is_keyed = not {axis, found.name}.isdisjoint(keys) and not (other and other.dims == found.dims)
    return found.name if is_keyed else None


def _clashing(archive: Archive, grids: list[tuple[int, str]]) -> tuple[tuple[int, str], tuple[int, str]] | None:
    if len(grids) < 2:
        return None
    variables = [archive.unlabelled(at).variables[name] for at, name in grids]
    for later, one in enumerate(variables):
        for earlier, other in enumerate(variables[:later]):
            if len(one.dims) == len(other.dims) == 1:
                clash = _lies_between(one, other) or _lies_between(other, one)
            else:
                clash = not agree(one, other)
            if clash:
                return grids[earlier], grids[later]
    return None


def _lies_between(one: Variable, other: Variable) -> bool:
    """Whether some value of one axis falls between two neighbouring values of the other."""
    own, theirs = one.read(), np.sort(other.read().floats())
    if len(theirs) < 2 or len(own.data) < 2:
        return False
    strays = own.floats()[locate(own, one.meta, theirs, other.meta) < 0]
    if one.meta.axis == "lon":
        strays = (strays - theirs[0]) % 360 + theirs[0]
    steps = np.diff(theirs)
    places = theirs.searchsorted(strays[(strays > theirs[0]) & (strays < theirs[-1])]) - 1
    return bool((steps[places] < 2 * np.median(steps)).any())  # a wider step is a gap, which another tile may fill


def _mixed(archive: Archive, first: tuple[int, str], second: tuple[int, str]) -> Doubt:
    return Doubt(
        "different grids",
        first[1],
        f"its '{first[1]}' is of another grid than that of {archive.path(second[0])}. Nothing is regridded, so each "
        "row holds only the files that have that very cell.",
        "Regrid with a grouping such as `{grid: 2.5}`, or add a label or `file` to `by`.",
        path=archive.path(first[0]),
    )
