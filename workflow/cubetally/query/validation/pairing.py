"""Checks that a column such as `sum(a) / sum(b)` takes its aggregates from files that pair up.

If January has a file of `a` and none of `b`, the ratio compares unlike with unlike.
"""

from collections.abc import Collection, Sequence
from itertools import combinations

from cubetally.cf.lookup import lookup
from cubetally.config.naming import FILE_KEY
from cubetally.config.specs import TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.partners import PartnerFinder
from cubetally.errors import UserError, listing
from cubetally.expressions.tree import aggregates, show
from cubetally.query.validation.names import key_inputs
from cubetally.query.validation.needs import FILES_SHOWN, Need


class Unpaired(UserError):
    """Some `files` give one aggregate of a column, and no file gives the `lacking` one for their cells."""

    def __init__(self, message: str, files: Sequence[int], lacking: str) -> None:
        super().__init__(message)
        self.files, self.lacking = files, lacking


def require_pairs(table: TableSpec, archive: Archive, needs: Sequence[Need], overlapping: Collection[int]) -> set[int]:
    """Raises Unpaired for a selected file without a counterpart. Returns the files whose counterpart is another file.

    `overlapping` files hold the same cells as others, and count once however many they are.
    """
    paired: set[int] = set()
    if table.per_variable:
        return paired
    need_of = {aggregate: need for need in needs for aggregate in need.aggregates}
    partners, checked = PartnerFinder(archive), set()
    for column in table.columns:
        place = f"tables.{table.name}.columns.{column.name}"
        titles: dict[Need, str] = {}
        for aggregate in aggregates(column.tree):
            titles.setdefault(need_of[aggregate], show(aggregate))
        for pair in combinations(titles, 2):
            if frozenset(pair) in checked:
                continue
            checked.add(frozenset(pair))
            if key := _separating_key(table, *pair):
                raise UserError(
                    f"{place}: {titles[pair[0]]} and {titles[pair[1]]} never meet in a row, for their files do not "
                    f"share a '{key}'. Take that out of `by`, or use both variables inside one aggregate, which "
                    "joins their files."
                )
            if table.interval and table.interval.over == FILE_KEY and _leads(pair[0]).isdisjoint(_leads(pair[1])):
                raise UserError(
                    f"{place}: {titles[pair[0]]} and {titles[pair[1]]} come from different files, which `interval` "
                    "would draw apart. Resample a label that they share, or use both variables inside each aggregate."
                )
            selected = {need: [fileset for group in need.groups for fileset in group.selected] for need in pair}
            first, second = ({at for fileset in selected[need] for at in fileset} for need in pair)
            paired |= first ^ second
            larger, smaller = sorted(pair, key=_size, reverse=True)
            unpaired = _unpaired(partners, larger, smaller, overlapping)
            for need, other, leads in zip((larger, smaller), (smaller, larger), unpaired, strict=True):
                if files := sorted(leads & {fileset[0] for fileset in selected[need]}):
                    raise Unpaired(
                        f"{place}: {titles[need]} and {titles[other]} come from files that do not pair up. No file "
                        f"with equal labels and coordinates gives the second for "
                        f"{listing(map(archive.path, files), FILES_SHOWN)}. Add the files that are missing, or leave "
                        "these out with `select` or `on_bad_file: skip`. To combine the two regardless, make each a "
                        "column, and combine those in a table `from` this one.",
                        files,
                        titles[other],
                    )
    return paired


def _separating_key(table: TableSpec, one: Need, other: Need) -> str | None:
    """A key of `by` that keeps the two needs in different rows, if there is one."""
    if FILE_KEY in table.by and _leads(one).isdisjoint(_leads(other)):
        return FILE_KEY
    for name in key_inputs(table):
        if len({any(lookup(group.ds, name, group.dims) for group in need.groups) for need in (one, other)}) > 1:
            return name
    return None


def _leads(need: Need) -> set[int]:
    return {fileset[0] for fileset in need.filesets}


def _size(need: Need) -> tuple[int, int]:
    """The most dimensions of its lead variable, and then its number of file sets."""
    return max(len(group.lead_dims) for group in need.groups), len(need.filesets)


def _unpaired(
    partners: PartnerFinder, larger: Need, smaller: Need, overlapping: Collection[int]
) -> tuple[set[int], set[int]]:
    """The lead files of each need that have no counterpart. Several of `larger` may share one, if they differ."""
    own, theirs = _apart(larger, smaller), _apart(smaller, larger)
    if not (own or theirs) or larger.lead is None or smaller.lead is None:
        return own, theirs
    leads = _leads(larger)
    twins = partners.find(leads, leads, larger.lead)
    paired: set[int] = set()
    for lead, candidates in partners.find(leads, _leads(smaller), smaller.lead).items():
        is_even = len(candidates) == len(twins[lead]) or any(at in overlapping for at in (lead, *candidates))
        if candidates and is_even:
            own.discard(lead)
            paired.update(candidates)
    return own, theirs - paired


def _apart(need: Need, other: Need) -> set[int]:
    """The lead files of `need` that `other` does not read, and that are joined with none of its leads."""
    leads, read = _leads(other), {at for fileset in other.filesets for at in fileset}
    return {fileset[0] for fileset in need.filesets if fileset[0] not in read and leads.isdisjoint(fileset)}
