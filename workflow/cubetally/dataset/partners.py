"""Finds a file's partners: the files that hold another variable for the same cells, and can be joined with it."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from cubetally.cf.dataset import Variable
from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.dataset.coordinates import corresponding
from cubetally.errors import listing

NamePairs = tuple[tuple[str, str], ...]  # the lead's name for a coordinate, and the partner's


class _JoinKeys(NamedTuple):
    """What must be equal between a lead file of one schema and its partner of another."""

    coordinates: NamePairs
    dims: tuple[str, ...]  # those without a coordinate, by their length
    scalars: NamePairs  # only where they tell files apart: members do, but heights of 2 m and 10 m do not
    preferred: NamePairs  # decide between several candidates


class PartnerFinder:
    """Matches files by the digests in their headers, so that no file is compared with all the others."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._join_keys = cache(_join_keys)

    def find(self, leads: Iterable[int], holders: Iterable[int], name: str) -> dict[int, list[int]]:
        """For each lead, the holders of `name` that have its labels and coordinates, in path order."""
        found: dict[int, list[int]] = {}
        offers = self._by_labels_and_schema(holders)
        for group, by_schema in self._by_labels_and_schema(leads).items():
            found.update((lead, []) for own in by_schema.values() for lead in own)
            for other_schema, others in offers.get(group, {}).items():
                for schema, own in by_schema.items():
                    keys = self._join_keys(schema, other_schema, name)
                    telling = [pair for pair in keys.scalars if self._tells_apart(pair, by_schema, offers[group])]
                    pairs = (*keys.coordinates, *telling)
                    index: dict[Hashable, list[int]] = {}
                    for other in others:
                        index.setdefault(self._fingerprint(other, pairs, 1, keys.dims), []).append(other)
                    for lead in own:
                        found[lead] += index.get(self._fingerprint(lead, pairs, 0, keys.dims), ())
        return {
            lead: self._closest(lead, sorted(each), name) if len(each) > 1 else each for lead, each in found.items()
        }

    def _by_labels_and_schema(self, files: Iterable[int]) -> dict[int, dict[SchemaGroup, list[int]]]:
        groups: dict[int, dict[SchemaGroup, list[int]]] = {}
        label_group, group_of = self._archive.label_group, self._archive.group_of
        for at in files:
            groups.setdefault(label_group[at], {}).setdefault(group_of[at], []).append(at)
        return groups

    def _fingerprint(self, at: int, pairs: Iterable[tuple[str, str]], side: int, dims: tuple[str, ...]) -> Hashable:
        """Equal for files that agree on these coordinates and lengths. `side` is 0 for a lead and 1 for a partner."""
        header = self._archive.files[at].header
        found = [header.coordinates.get(pair[side]) for pair in pairs]
        return *[each and each.rough for each in found], *[header.extents.sizes.get(dim, 1) for dim in dims]

    def _tells_apart(
        self, pair: tuple[str, str], leads: dict[SchemaGroup, list[int]], others: dict[SchemaGroup, list[int]]
    ) -> bool:
        """Whether a scalar coordinate has a value in common on the two sides, as ensemble members do."""
        own, theirs = (
            {self._fingerprint(at, [pair], side, ()) for files in by_schema.values() for at in files}
            for side, by_schema in enumerate((leads, others))
        )
        return not own.isdisjoint(theirs)

    def _closest(self, lead: int, candidates: list[int], name: str) -> list[int]:
        """The candidates that agree with the lead on the most coordinates."""
        files, group_of = self._archive.files, self._archive.group_of

        def agreement(other: int) -> int:
            keys = self._join_keys(group_of[lead], group_of[other], name)
            own, theirs = files[lead].header.coordinates, files[other].header.coordinates
            known = [(own[a], theirs[b]) for a, b in (*keys.preferred, *keys.coordinates) if a in own and b in theirs]
            # Values that differ by less than float32 shows, such as Julian days, still tell files apart.
            return sum(a.rough == b.rough and (a.dtype != b.dtype or a.low == b.low) for a, b in known)

        scores = list(map(agreement, candidates))
        best = max(scores)
        return [other for other, score in zip(candidates, scores, strict=True) if score == best]


def why_not_joined(variables: Sequence[str], archive: Archive) -> str:
    """The rest of a message that no files hold the variables together, with what keeps two of them apart."""
    start = f"needs {listing(variables)} together, but no file holds them all, and none can be joined."
    holders = {name: [schema for schema in archive.schema_groups if schema.ds.find(name)] for name in variables}
    lead = next(iter(holders[variables[0]]), None)
    for name, schemas in holders.items():
        if lead is None or lead in schemas:
            continue
        if not schemas or all(
            schema.ds.variables[schema.ds.aliases.get(name, name)].role == "coordinate" for schema in schemas
        ):
            return f"{start} {lead.ds.path} has no '{name}'."
        own, keys = archive.files[lead.files[0]], _join_keys(lead, schemas[0], name)
        other = next((archive.files[at] for at in schemas[0].files if archive.files[at].labels == own.labels), None)
        if other is None:
            return (
                f"{start} No file with '{name}', such as {schemas[0].ds.path}, has the labels of {own.path}. "
                "A label must not name the variable: put * in its place."
            )
        ours, theirs = own.header.coordinates, other.header.coordinates
        differing = [a for a, b in keys.coordinates if a in ours and b in theirs and ours[a].rough != theirs[b].rough]
        differing += [d for d in keys.dims if own.header.extents.sizes.get(d, 1) != other.header.extents.sizes[d]]
        if differing:
            return (
                f"{start} {own.path} and {other.path} differ in {listing(differing)}. Joined files must hold the same "
                "times and cells. For a file that holds more than is needed, use the dataset's `attach`."
            )
    return start


def _join_keys(lead: SchemaGroup, partner: SchemaGroup, name: str) -> _JoinKeys:
    """The keys for a partner that supplies the variable `name`."""
    found = partner.ds.find(name)
    dims = set(found.dims if found else ())
    coordinates, scalars, preferred = [], [], []
    covered: set[str] = set()
    for theirs, own in corresponding(lead.ds, partner.ds):
        if own.name not in lead.ds.variables:
            continue
        pair = (own.name, theirs.name)
        if not theirs.dims and not _is_place(theirs):
            if not own.dims:
                scalars.append(pair)
        elif set(theirs.dims) <= dims:
            coordinates.append(pair)
            covered.update(theirs.dims)
        else:
            preferred.append(pair)
    return _JoinKeys(tuple(coordinates), tuple(sorted(dims - covered)), tuple(scalars), tuple(preferred))


def _is_place(coordinate: Variable) -> bool:
    return coordinate.meta.kind == "time" or coordinate.meta.axis is not None
