"""The axes that the files' own dimensions make, and their scalar coordinates and labels."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import known_names
from cubetally.combined.advice import no_cube
from cubetally.combined.axes import Axis, Member, by_position, by_value, digest_of, length_of, stacked
from cubetally.combined.contributions import Contribution
from cubetally.dataset.alignment import shared_name
from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.dataset.footprints import REFERENCE_TIME
from cubetally.errors import UserError, listing, unknown


class Dimensions:
    """`wanted` names the coordinate or dimension that must become an axis, if any. Its key is then `along`."""

    def __init__(self, archive: Archive, shares: Sequence[Contribution], wanted: str | None) -> None:
        self._archive, self._wanted = archive, wanted
        self._kinds = list(dict.fromkeys(share.kind for share in shares))
        scalars = _members(shares, cache(_scalars_of))
        self.scalars = {key: axis for key, members in scalars.items() if (axis := self._scalar(key, members))}
        self._are_forecasts = any(self._is_reference_time(axis) for axis in self.scalars.values())
        self._index = cache(self._index_of)
        members: dict[str, list[Member]] = {}
        for share in shares:
            for dim in share.dims:
                key, index = self._index(share.kind, dim)
                members.setdefault(key, []).append(Member(share, dim, index))
        for key, own in members.items():
            # A file of one step may have a scalar where the others have a dimension.
            variables, present = {name for each in own for name in each.share.variables}, {each.share for each in own}
            singles = [each for each in scalars.get(key, ()) if each.share not in present]
            own += [each for each in singles if key == "time" or variables.intersection(each.share.variables)]
            self.scalars.pop(key, None)
        self.along = self._along([*members, *self.scalars]) if wanted else None
        self.axes = {key: self._axis(key, own) for key, own in members.items()}

    def _scalar(self, key: str, members: list[Member]) -> Axis | None:
        with suppress(UserError):  # one whose units differ cannot be an axis, and need not be
            return by_value(self._archive, key, _name(key, members), members)
        return None

    def _is_reference_time(self, axis: Axis) -> bool:
        is_label = axis.key in self._archive.files[next(iter(axis.members)).file].labels
        return axis.is_time and axis.key != "time" and (axis.key == self._wanted or (axis.size > 1 and not is_label))

    def _index_of(self, kind: SchemaGroup, dim: str) -> tuple[str, Variable | None]:
        """The key of a dimension's axis, and the coordinate that tells its positions apart."""
        ds = kind.ds
        along = [
            variable for variable in ds.variables.values() if variable.dims == (dim,) and variable.role == "coordinate"
        ]
        own = next((variable for variable in along if variable.name == dim), None)
        time = ds.find("time")
        if time in along and time and time.meta.kind == "time":
            is_lead = own is not None and own.meta.kind != "time" and self._are_forecasts
            if self._wanted in ("time", time.name) or not is_lead:
                return "time", time
        if dim in ds.variables and not ds.variables[dim].dims:  # a label gives the time that the file lacks
            return (dim, ds.variables[dim]) if ds.sizes[dim] == 1 else (f"{dim}_index", None)
        names = next((variable for variable in along if variable.meta.kind == "text"), None)
        if own is None or (names and _is_counter(own)):
            return dim, names
        return shared_name(ds, dim), own

    def _along(self, keys: Collection[str]) -> str:
        assert self._wanted is not None
        for kind in self._kinds:
            if meaning := kind.meaning(self._wanted):
                dims = meaning.variable.dims
                if meaning.part or len(dims) > 1:
                    raise UserError(f"dim: '{self._wanted}' is no single dimension. Choose one of {listing(dims)}.")
                key = self._index(kind, dims[0])[0] if dims else shared_name(kind.ds, meaning.source)
                if key in keys:
                    return key
        raise UserError(f"dim: no variable lies along '{self._wanted}'. Choose one of {listing(sorted(keys))}.")

    def _axis(self, key: str, members: list[Member]) -> Axis:
        archive, name = self._archive, _name(key, members)
        if axis := by_value(archive, key, name, members):
            return axis
        times = {digest_of(archive, share, index.name) for share, _, index in members if index and key == "time"}
        if len({length_of(archive, member) for member in members}) == 1 and len(times) < 2:
            return by_position(archive, key, name, members)
        if key in ("time", self.along) or all(_holds_records(member) for member in members):
            return stacked(archive, key, name, members)
        lengths = {member.share: length_of(archive, member) for member in members}
        difference = f"differ in the length of '{name}', which has no coordinate to align them by"
        raise no_cube(archive, lengths, difference, lengths.get)


def require_dimension(archive: Archive, name: str) -> None:
    if not isinstance(name, str) or not any(kind.meaning(name) for kind in archive.kinds):
        known = {
            each
            for kind in archive.kinds
            for each in known_names(kind.ds)
            if each in kind.ds.sizes or ((found := kind.ds.find(each)) and found.role == "coordinate")
        }
        raise UserError(f"dim: {unknown('dimension', str(name), known)}")


def _scalars_of(kind: SchemaGroup) -> dict[str, Variable]:
    """Those that say where or when the file's values are."""
    return {
        shared_name(kind.ds, name): variable
        for name, variable in kind.ds.variables.items()
        if not variable.dims
        and (variable.role == "coordinate" or (variable.meta.kind == "time" and REFERENCE_TIME.search(name)))
    }


def _members(
    shares: Sequence[Contribution], scalars_of: Callable[[SchemaGroup], dict[str, Variable]]
) -> dict[str, list[Member]]:
    members: dict[str, list[Member]] = {}
    for share in shares:
        for key, variable in scalars_of(share.kind).items():
            members.setdefault(key, []).append(Member(share, None, variable))
    return members


def _name(key: str, members: Sequence[Member]) -> str:
    """The files' own, where they agree on one."""
    names = {name for _, dim, index in members for name in (dim, index and index.name) if name}
    return names.pop() if len(names) == 1 and not key.endswith("_index") else key


def _is_counter(variable: Variable) -> bool:
    if variable.meta.kind != "integer":
        return False
    data = variable.read().data
    return bool((data[:1] <= 1).all() and (np.diff(data) == 1).all())


def _holds_records(member: Member) -> bool:
    """The leading dimension of a list or a swath, as opposed to that of a grid with no time."""
    share = member.share
    lat = share.kind.ds.find("lat")
    return share.dims[:1] == (member.dim,) and (lat is None or len(lat.dims) < 2)
