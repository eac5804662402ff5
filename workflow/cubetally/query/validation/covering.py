"""The files, or sets of files to join, that each of a table's needs covers."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.lookup import lookup, require_one_grid
from cubetally.config.naming import grouping_inputs
from cubetally.config.specs import DatasetSpec, TableSpec
from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.dataset.joining import joined
from cubetally.errors import UserError, listing
from cubetally.query.attachments.paths import area_names
from cubetally.query.validation.needs import Need, check_types, is_attached, key_inputs
from cubetally.query.validation.partners import Partners

Members = tuple[int, ...]
FILES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Binding:
    """A need, as it applies to files of the same kinds."""

    kind: SchemaGroup  # of the lead
    ds: Dataset  # of one such unit
    dims: tuple[str, ...]  # of the cells that are aggregated
    own_dims: tuple[str, ...]  # of the variable that leads
    units: list[Members]


@dataclass(eq=False)
class Cover:
    """Needs that have the same cells in the same files, and so share every check."""

    needs: list[Need]
    bindings: list[Binding]
    strays: dict[int, str] = field(default_factory=dict)  # files with some of the variables, and one that they lack
    spares: dict[int, int] = field(default_factory=dict)  # partners that `overlap` passed over, and for which


class Coverer:
    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive, attached: Collection[str]) -> None:
        self._table, self._dataset, self._archive, self._attached = table, dataset, archive, attached
        self.partners = Partners(archive)
        self._holders = cache(self._kinds_with)
        self._joined: dict[tuple[SchemaGroup, ...], Dataset] = {}

    def covers(self, needs: Sequence[Need]) -> list[Cover]:
        alike: dict[Hashable, Cover] = {}
        for need in needs:
            cover = self._cover(need)
            is_plain = not cover.strays and all(len(binding.units[0]) == 1 for binding in cover.bindings)
            shapes = tuple((binding.kind, binding.dims, binding.own_dims) for binding in cover.bindings)
            key = (shapes, is_of_data(need, cover)) if is_plain else need
            if alike.setdefault(key, cover) is not cover:
                alike[key].needs.append(need)
        return list(alike.values())

    def _kinds_with(self, name: str) -> list[SchemaGroup]:
        if self._table.per_variable and self._table.variables is None:
            of_data = [kind for kind in self._archive.kinds if name in kind.ds.data_variables()]
            if of_data:
                return of_data
        return [kind for kind in self._archive.kinds if _holds(kind.ds, name)]

    def _cover(self, need: Need) -> Cover:
        cover = Cover([need], [])
        partial = []
        for kind in self._holders(need.required[0]) if need.required else self._archive.kinds:
            if all(_holds(kind.ds, name) for name in need.required):
                cover.bindings.append(self._bound(need, kind, kind.ds, [(at,) for at in kind.files]))
            else:
                partial += kind.files
        by_kinds: dict[tuple[SchemaGroup, ...], list[Members]] = {}
        for members in self._join(need, sorted(partial), cover):
            by_kinds.setdefault(tuple(self._archive.group_of[at] for at in members), []).append(members)
        for kinds, units in by_kinds.items():
            if kinds not in self._joined:
                lead, *partners = units[0]
                self._joined[kinds] = joined([self._archive.ds(lead), *map(self._archive.unlabelled, partners)])
            cover.bindings.append(self._bound(need, kinds[0], self._joined[kinds], units))
        others = [name for name in need.operands if name != need.required[0]]
        if others:
            used = {at for binding in cover.bindings for members in binding.units for at in members}.union(cover.spares)
            for name in others:
                holders = (kind for kind in self._holders(name) if _is_variable(kind.ds.find(name)))
                unused = (at for kind in holders for at in kind.files if at not in used)
                cover.strays = dict.fromkeys(unused, need.required[0]) | cover.strays
        return cover

    def _join(self, need: Need, leads: list[int], cover: Cover) -> list[Members]:
        group_of = self._archive.group_of
        units: dict[int, Members] = {lead: (lead,) for lead in leads}
        for name in need.required[1:] if leads else ():
            holding = {kind for kind in self._archive.kinds if _holds(kind.ds, name)}
            lacking = [lead for lead, members in units.items() if holding.isdisjoint(group_of[at] for at in members)]
            holders = [at for kind in holding if _is_variable(kind.ds.find(name)) for at in kind.files]
            for lead, candidates in self.partners.find(lacking, holders, name).items():
                if candidates:
                    units[lead] = (*units[lead], self._choose(need, lead, candidates, name, cover))
                else:
                    del units[lead]
                    cover.strays[lead] = name
        return list(units.values())

    def _choose(self, need: Need, lead: int, candidates: list[int], name: str, cover: Cover) -> int:
        policy = self._dataset.overlap
        if len(candidates) > 1 and policy not in ("first", "last"):
            raise UserError(
                f"tables.{self._table.name}: {need.text} joins {self._archive.path(lead)} with a file that holds "
                f"'{name}', but several overlap there: {listing(map(self._archive.path, candidates), FILES_SHOWN)}. "
                "Tell them apart with the dataset's `labels`, or set its `overlap` to first or last."
            )
        chosen = candidates[-1 if policy == "last" else 0]
        cover.spares.update((other, chosen) for other in candidates if other != chosen)
        return chosen

    def _bound(self, need: Need, kind: SchemaGroup, ds: Dataset, units: list[Members]) -> Binding:
        table = self._table
        own_dims = found.dims if need.required and (found := lookup(ds, need.required[0])) else ()
        variables = {name: found for name in need.required if (found := lookup(ds, name, own_dims)) is not None}
        check_types(table, need, variables, ds.path)
        spanning = [found for name, found in variables.items() if name in need.operands or not self._is_only_key(name)]
        require_one_grid(ds, spanning, f"tables.{table.name}")
        lead = max(need.operands, key=lambda name: len(variables[name].dims), default="")
        for measure in table.weights:
            if measure in ds.measures and not (measure == "area" and area_names(self._attached)):
                spanning.append(ds.measures[measure](lead))
        dims = dict.fromkeys([*own_dims, *(dim for found in spanning for dim in found.dims)])
        for key in table.by:
            inputs = grouping_inputs(table.groupings[key]) if key in table.groupings else (key,)
            keyed = [lookup(ds, name, dims) for name in inputs if not is_attached(name, self._attached)]
            if not table.per_variable and all(keyed):
                dims |= dict.fromkeys(dim for found in keyed if found for dim in found.dims)
        return Binding(kind, ds, tuple(dims), own_dims, units)

    def _is_only_key(self, name: str) -> bool:
        return name in key_inputs(self._table) and name not in self._table.weights


def is_of_data(need: Need, cover: Cover) -> bool:
    """False for aggregates of nothing but coordinates, labels and attachments."""
    return bool(need.required) and any(_is_variable(found.ds.find(need.required[0])) for found in cover.bindings)


def _holds(ds: Dataset, name: str) -> bool:
    """What cannot be used counts too, so that using it says why."""
    whole = name.rpartition(".")[0]
    return any(each in ds.unusable or ds.find(each) for each in (name, whole)) or name in ds.sizes


def _is_variable(found: Variable | None) -> bool:
    return found is not None and found.role != "coordinate"
