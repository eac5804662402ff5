"""Which files hold another variable for the same cells."""

from collections.abc import Hashable, Iterable
from functools import cache
from typing import NamedTuple

from cubetally.cf.dataset import Variable
from cubetally.dataset.alignment import counterpart
from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.errors import listing
from cubetally.query.validation.needs import Need

Names = tuple[tuple[str, str], ...]  # the lead's name for a coordinate, and the partner's


class Terms(NamedTuple):
    """What must be equal between two kinds of file."""

    coordinates: Names
    dims: tuple[str, ...]  # those without a coordinate, by their length
    scalars: Names  # only where they tell files apart: members do, but heights of 2 m and 10 m do not
    preferred: Names  # decide between several candidates


class Partners:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._terms = cache(_terms)

    def find(self, leads: Iterable[int], holders: Iterable[int], name: str) -> dict[int, list[int]]:
        """For each lead, the holders of `name` that have its labels and coordinates, in path order."""
        found: dict[int, list[int]] = {}
        offers = self._sorted(holders)
        for group, by_kind in self._sorted(leads).items():
            found.update((lead, []) for own in by_kind.values() for lead in own)
            for other_kind, others in offers.get(group, {}).items():
                for kind, own in by_kind.items():
                    terms = self._terms(kind, other_kind, name)
                    telling = [pair for pair in terms.scalars if self._tells(pair, by_kind, offers[group])]
                    pairs = (*terms.coordinates, *telling)
                    index: dict[Hashable, list[int]] = {}
                    for other in others:
                        index.setdefault(self._key(other, pairs, 1, terms.dims), []).append(other)
                    for lead in own:
                        found[lead] += index.get(self._key(lead, pairs, 0, terms.dims), ())
        return {lead: self._best(lead, sorted(all_), name) if len(all_) > 1 else all_ for lead, all_ in found.items()}

    def _sorted(self, files: Iterable[int]) -> dict[int, dict[SchemaGroup, list[int]]]:
        groups: dict[int, dict[SchemaGroup, list[int]]] = {}
        label_group, group_of = self._archive.label_group, self._archive.group_of
        for at in files:
            groups.setdefault(label_group[at], {}).setdefault(group_of[at], []).append(at)
        return groups

    def _key(self, at: int, pairs: Iterable[tuple[str, str]], side: int, dims: tuple[str, ...]) -> Hashable:
        header = self._archive.files[at].header
        found = [header.coordinates.get(pair[side]) for pair in pairs]
        return *[each and each.rough for each in found], *[header.layout.sizes.get(dim, 1) for dim in dims]

    def _tells(
        self, pair: tuple[str, str], leads: dict[SchemaGroup, list[int]], others: dict[SchemaGroup, list[int]]
    ) -> bool:
        own, theirs = (
            {self._key(at, [pair], side, ()) for files in by_kind.values() for at in files}
            for side, by_kind in enumerate((leads, others))
        )
        return not own.isdisjoint(theirs)

    def _best(self, lead: int, candidates: list[int], name: str) -> list[int]:
        files, group_of = self._archive.files, self._archive.group_of

        def agreement(other: int) -> int:
            terms = self._terms(group_of[lead], group_of[other], name)
            own, theirs = files[lead].header.coordinates, files[other].header.coordinates
            known = [(own[a], theirs[b]) for a, b in (*terms.preferred, *terms.coordinates) if a in own and b in theirs]
            # Values that differ by less than float32 shows, such as Julian days, still tell files apart.
            return sum(a.rough == b.rough and (a.dtype != b.dtype or a.low == b.low) for a, b in known)

        scores = list(map(agreement, candidates))
        best = max(scores)
        return [other for other, score in zip(candidates, scores, strict=True) if score == best]


def nowhere_together(need: Need, archive: Archive) -> str:
    """Says so, and what keeps two of the files apart."""
    start = f"{need.text} needs {listing(need.required)} together, but no file holds them all, and none can be joined."
    holders = {name: [kind for kind in archive.kinds if kind.ds.find(name)] for name in need.required}
    lead = next(iter(holders[need.required[0]]), None)
    for name, kinds in holders.items():
        if lead is None or lead in kinds:
            continue
        if not kinds or all(kind.ds.variables[kind.ds.aliases.get(name, name)].role == "coordinate" for kind in kinds):
            return f"{start} {lead.ds.path} has no '{name}'."
        own, terms = archive.files[lead.files[0]], _terms(lead, kinds[0], name)
        other = next((archive.files[at] for at in kinds[0].files if archive.files[at].labels == own.labels), None)
        if other is None:
            return (
                f"{start} No file with '{name}', such as {kinds[0].ds.path}, has the labels of {own.path}. "
                "A label must not name the variable: put * in its place."
            )
        ours, theirs = own.header.coordinates, other.header.coordinates
        differing = [a for a, b in terms.coordinates if a in ours and b in theirs and ours[a].rough != theirs[b].rough]
        differing += [d for d in terms.dims if own.header.layout.sizes.get(d, 1) != other.header.layout.sizes[d]]
        if differing:
            return (
                f"{start} {own.path} and {other.path} differ in {listing(differing)}. Joined files must hold the same "
                "times and cells. For a file that holds more than is needed, use the dataset's `attach`."
            )
    return start


def _terms(lead: SchemaGroup, partner: SchemaGroup, name: str) -> Terms:
    found = partner.ds.find(name)
    dims = set(found.dims if found else ())
    coordinates, scalars, preferred = [], [], []
    covered: set[str] = set()
    for theirs in partner.ds.variables.values():
        own = counterpart(lead.ds, partner.ds, theirs.name) if theirs.role == "coordinate" else None
        if own is None or own.name not in lead.ds.variables:
            continue
        pair = (own.name, theirs.name)
        if not theirs.dims and not _is_place(theirs):
            scalars += [pair] * (not own.dims)
        elif set(theirs.dims) <= dims:
            coordinates.append(pair)
            covered.update(theirs.dims)
        else:
            preferred.append(pair)
    return Terms(tuple(coordinates), tuple(sorted(dims - covered)), tuple(scalars), tuple(preferred))


def _is_place(coordinate: Variable) -> bool:
    return coordinate.meta.kind == "time" or coordinate.meta.axis is not None
