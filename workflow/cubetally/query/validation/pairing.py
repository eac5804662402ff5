"""A column that combines aggregates must take them from files that pair up, or it compares unlike with unlike."""

from collections.abc import Collection
from itertools import combinations

from cubetally.cf.lookup import lookup
from cubetally.config.naming import FILE_KEY
from cubetally.config.specs import TableSpec
from cubetally.dataset.archive import Archive
from cubetally.errors import UserError, listing
from cubetally.expressions.tree import aggregates
from cubetally.query.validation.covering import FILES_SHOWN, Cover, Members
from cubetally.query.validation.needs import Need, key_inputs
from cubetally.query.validation.partners import Partners

Side = tuple[Need, Cover]


def require_pairs(
    table: TableSpec, archive: Archive, counted: dict[Cover, Collection[Members]], overlapping: Collection[int]
) -> set[int]:
    """Returns the files that have a counterpart in another.

    `counted` has the units that give the table cells. `overlapping` files count once, however many they are.
    """
    paired: set[int] = set()
    if table.per_variable:
        return paired
    sides = {aggregate: (need, cover) for cover in counted for need in cover.needs for aggregate in need.aggregates}
    partners, checked = Partners(archive), set()
    for column in table.columns:
        for pair in combinations(dict.fromkeys(sides[found] for found in aggregates(column.tree)), 2):
            if pair[0][1] is pair[1][1] or (key := frozenset(cover for _, cover in pair)) in checked:
                continue
            checked.add(key)
            if key_name := _parting_key(table, pair[0][1], pair[1][1]):
                raise UserError(
                    f"tables.{table.name}.columns.{column.name}: {pair[0][0].text} and {pair[1][0].text} never meet "
                    f"in a row, for their files do not share a '{key_name}'. Take that out of `by`, or use both "
                    "variables inside one aggregate, which joins their files."
                )
            first, second = ({at for members in counted[cover] for at in members} for _, cover in pair)
            paired |= first ^ second
            rich, poor = sorted(pair, key=_rank, reverse=True)
            for (own, other), lone in zip(
                ((rich, poor), (poor, rich)), _lone(partners, rich, poor, overlapping), strict=True
            ):
                if files := sorted(lone & {members[0] for members in counted[own[1]]}):
                    raise UserError(
                        f"tables.{table.name}.columns.{column.name}: {own[0].text} and {other[0].text} come from "
                        f"files that do not pair up. No file with equal labels and coordinates gives the second for "
                        f"{listing(map(archive.path, files), FILES_SHOWN)}. Add the files that are missing, or leave "
                        "these out with `select`. To combine the two regardless, make each a column, and combine "
                        "those in a table `from` this one."
                    )
    return paired


def _parting_key(table: TableSpec, one: Cover, other: Cover) -> str | None:
    if FILE_KEY in table.by:
        leads = [{members[0] for binding in cover.bindings for members in binding.units} for cover in (one, other)]
        if leads[0].isdisjoint(leads[1]):
            return FILE_KEY
    for name in key_inputs(table):
        if len({any(lookup(each.ds, name, each.dims) for each in cover.bindings) for cover in (one, other)}) > 1:
            return name
    return None


def _rank(side: Side) -> tuple[int, int]:
    bindings = side[1].bindings
    return max(len(binding.own_dims) for binding in bindings), sum(len(binding.units) for binding in bindings)


def _lone(partners: Partners, rich: Side, poor: Side, overlapping: Collection[int]) -> tuple[set[int], set[int]]:
    """The lead files of each side that have no counterpart. Several of `rich` may share one, if they differ."""
    units = [[members for binding in cover.bindings for members in binding.units] for _, cover in (rich, poor)]
    leads = [{members[0] for members in side} for side in units]
    read = [{at for members in side for at in members} for side in units]
    own, theirs = (
        {
            members[0]
            for members in units[side]
            if members[0] not in read[1 - side] and leads[1 - side].isdisjoint(members)
        }
        for side in (0, 1)
    )
    if not (own or theirs) or not rich[0].required or not poor[0].required:
        return own, theirs
    found = partners.find(leads[0], leads[1], poor[0].required[0])
    alike = partners.find(leads[0], leads[0], rich[0].required[0])
    paired: set[int] = set()
    for lead, candidates in found.items():
        is_even = len(candidates) == len(alike[lead]) or any(at in overlapping for at in (lead, *candidates))
        if candidates and is_even:
            own.discard(lead)
            paired.update(candidates)
    return own, theirs - paired
