"""Finds the axes on which every cell of every file has a place of its own."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np

from cubetally.combined.advice import no_cube
from cubetally.combined.axes import Axis, Member, atoms_of, by_position, length_of, signature, stacked
from cubetally.combined.contributions import Contribution
from cubetally.combined.dimensions import Dimensions
from cubetally.config.naming import FILE_KEY
from cubetally.dataset.archive import Archive

MOST_PROMOTED = 4  # sets of scalars up to this size are searched for the most compact
MOST_SEARCHED = 16

Atoms = Mapping[str, list[list[int]]]  # of each axis, by span


class Arrangement:
    """Labels and scalar coordinates become axes only where files would otherwise lie on top of each other."""

    def __init__(self, archive: Archive, shares: Sequence[Contribution], wanted: str | None) -> None:
        self.archive, self.shares = archive, shares
        found = Dimensions(archive, shares, wanted)
        self.axes, self.along, self._scalars = found.axes, found.along, found.scalars
        self.labels = list(dict.fromkeys(name for share in shares for name in archive.files[share.file].labels))
        self._siblings: dict[int, list[Contribution]] = {}
        for share in shares:
            self._siblings.setdefault(share.file, []).append(share)
        self.promoted: list[str] = []
        self._promote(self._needed_scalars())
        self._count_steps()
        self._gather_points()
        self._separate_twins()
        self._require_whole_grids()

    def spans_in_file(self, share: Contribution) -> dict[str, int]:
        """The share's span of each axis; for an axis that it lacks, that of another variable in its file."""
        shares = (*self._siblings[share.file], share)
        return {key: axis.span_of[each] for each in shares for key, axis in self.axes.items() if each in axis.span_of}

    def is_label(self, key: str) -> bool:
        return key in (*self.labels, FILE_KEY) and key != "time"

    def _promote(self, keys: Sequence[str]) -> None:
        self.promoted = sorted([*self.promoted, *keys], key=self._place)
        self.axes = {key: self._scalars[key] for key in self.promoted} | self.axes

    def _place(self, key: str) -> tuple[int, ...]:
        """Labels come first, as the pattern has them, and time before the other scalars."""
        if key in self.labels:
            return 0, self.labels.index(key)
        return (1,) if key == FILE_KEY else (2, not self._scalars[key].is_time, key == "time")

    def _needed_scalars(self) -> list[str]:
        forced = [self.along] if self.along in self._scalars else []
        varying = [key for key, axis in self._scalars.items() if axis.size > 1 and key not in (FILE_KEY, *forced)]
        if not varying:
            return forced
        codes = {key: self._codes(key) for key in (*forced, *varying)}
        labels = [key for key in varying if key in self.labels]
        # Files with other labels are other series, even where their grids differ or their times interleave.
        loose = {key: _ranges(axis) if axis.is_time else axis.atoms for key, axis in self.axes.items()}
        loose = {key: atoms for key, atoms in loose.items() if not self.axes[key].is_horizontal}
        tests = [(*self._crowds(self._atoms()), varying), (*self._crowds(loose), labels)]

        def suffice(keys: Sequence[str]) -> bool:
            return all(
                _distinct(cells, [codes[key][owners] for key in (*forced, *keys)])
                == _distinct(cells, [codes[key][owners] for key in (*forced, *keys, *told)])
                for cells, owners, told in tests
            )

        searched = sorted(varying, key=self._preference)[:MOST_SEARCHED]
        choices = [keys for count in range(MOST_PROMOTED + 1) for keys in combinations(searched, count)]
        choices.sort(key=lambda keys: math.prod(self._scalars[key].size for key in keys))
        return [*forced, *next(filter(suffice, choices), varying)]

    def _preference(self, key: str) -> tuple[bool, ...]:
        axis = self._scalars[key]
        is_text = axis.meta is not None and axis.meta.kind == "text"
        return key != "time", not axis.is_time or key in self.labels, key not in self.labels, not is_text

    def _codes(self, key: str) -> np.ndarray:
        axis = self._scalars[key]
        places = [int(span.targets[0]) for span in axis.spans]
        return np.array([places[axis.span_of[each]] + 1 if each in axis.span_of else 0 for each in self.shares])

    def _atoms(self) -> Atoms:
        return {key: axis.atoms for key, axis in self.axes.items()}

    def _crowds(self, atoms: Atoms) -> tuple[np.ndarray, np.ndarray]:
        """Each stretch of a variable that several shares claim: its number, and the share's, once for each claim."""
        claims: dict[Hashable, list[int]] = {}
        classes = _classes(self.shares)
        for number, share in enumerate(self.shares):
            spans = {key: span for key, span in self.spans_in_file(share).items() if key in atoms}
            keys = sorted(spans)
            for cell in () if share.yields else product(classes[share.variables], *(atoms[k][spans[k]] for k in keys)):
                claims.setdefault((*keys, *cell), []).append(number)
        crowds = [numbers for numbers in claims.values() if len(numbers) > 1]
        owners = np.array([number for numbers in crowds for number in numbers], np.int64)
        return np.repeat(np.arange(len(crowds)), [len(numbers) for numbers in crowds]), owners

    def _count_steps(self) -> None:
        """Forecasts of one length share their steps. On their valid times they would fill only a thin band."""
        time = self.axes.get("time")
        if time is None or self.along == "time" or len(time.spans) < 2:
            return
        members = list(time.members.values())
        if len({length_of(self.archive, member) for member in members}) > 1 or any(not each.dim for each in members):
            return
        for start in [axis for axis in self.axes.values() if axis.is_time and axis is not time]:
            pairs = {(start.span_of.get(share), span) for share, span in time.span_of.items()}
            if len(pairs) == len(start.spans) == start.size and None not in dict(pairs):
                taken = {name for share in time.members for name in (*share.kind.ds.variables, *share.dims)}
                self._unalign(time, "time_index" if "step" in taken else "step")
                return

    def _gather_points(self) -> None:
        """Files of one grid cell each are stations, and no parts of a grid."""
        horizontal = [axis for key, axis in self.axes.items() if axis.is_horizontal and key not in self.promoted]
        are_points = all(length_of(self.archive, each) == 1 for axis in horizontal for each in axis.members.values())
        if are_points and any(key == self.along or self.is_label(key) for key in self.promoted):
            for axis in (axis for axis in horizontal if len(axis.spans) > 1 and axis.key != self.along):
                self._unalign(axis, f"{axis.name}_index")

    def _unalign(self, old: Axis, key: str) -> None:
        """Its coordinate then gains the dimensions along which it differs."""
        new = by_position(self.archive, key, key, list(old.members.values()))
        self.axes = dict((key, new) if axis is old else (own, axis) for own, axis in self.axes.items())

    def _separate_twins(self) -> None:
        """Files that nothing tells apart follow each other along one of their dimensions, or along `file`."""
        if not len(self._crowds(self._atoms())[0]):
            return
        for key in sorted(self.axes.keys() - self.promoted, key=lambda key: (key != self.along, key != "time", key)):
            axis = self.axes[key]
            members = list(axis.members.values())
            is_list = axis.values is None or _counts(axis)
            differs = is_list and len({signature(self.archive, member) for member in members}) > 1
            if axis.is_time or (key == self.along and is_list) or (differs and all(map(_is_listed, members))):
                self.axes[key] = stacked(self.archive, key, axis.name, members)
                if not len(self._crowds(self._atoms())[0]):
                    return
                self.axes[key] = axis
        if FILE_KEY not in self._scalars or FILE_KEY in self.axes:
            owners = [self.shares[number] for number in self._crowds(self._atoms())[1]]
            raise no_cube(self.archive, owners, "hold the same cells", lambda share: share.file)
        self._promote([FILE_KEY])

    def _require_whole_grids(self) -> None:
        """Stations or members may come and go, but a union of two grids would be mostly gaps."""
        grids = [
            axis
            for key, axis in self.axes.items()
            if len(axis.spans) > 1 and key not in self.promoted and axis.meta
            if axis.is_horizontal or (axis.meta.kind == "float" and key != self.along)
        ]
        for axis in grids:
            if (axis.is_horizontal and any(map(_interleaves, self._ranks(axis)))) or not self._is_whole(grids, axis):
                shares = list(axis.members)
                raise no_cube(
                    self.archive,
                    shares,
                    f"have different values of '{axis.name}'",
                    lambda share: tuple(grid.span_of.get(share) for grid in grids),
                )

    def _ranks(self, axis: Axis) -> Iterator[np.ndarray]:
        """For each span, which of the sorted values it has."""
        assert axis.values is not None
        order = np.argsort(axis.values)
        return (np.isin(order, span.targets) for span in axis.spans)

    def _is_whole(self, grids: list[Axis], axis: Axis) -> bool:
        """Whether each variable that lies along `axis` fills its grid wherever it has any cell."""
        classes = _classes(self.shares)
        filled: dict[Hashable, set[tuple[int, ...]]] = {}
        extents: dict[Hashable, dict[Axis, set[int]]] = {}
        for share in axis.members:
            own = {each: each.atoms[each.span_of[share]] for each in self.axes.values() if share in each.span_of}
            inner = {each: atoms for each, atoms in own.items() if each in grids}
            for variables in classes[share.variables]:
                group = (variables, *own)
                for each, atoms in inner.items():
                    extents.setdefault(group, {}).setdefault(each, set()).update(atoms)
                for cell in product(*(atoms for each, atoms in own.items() if each not in inner)):
                    filled.setdefault((group, cell), set()).update(product(*inner.values()))
        counts = {each: len({atom for atoms in each.atoms for atom in atoms}) for each in grids if each.is_horizontal}
        needed = {
            group: math.prod(counts.get(each, len(atoms)) for each, atoms in extent.items())
            for group, extent in extents.items()
        }
        return all(len(cells) == needed[key[0]] for key, cells in filled.items())  # type: ignore[index]


def _classes(shares: Sequence[Contribution]) -> dict[tuple[str, ...], list[int]]:
    """Variables that always come together count as one."""
    groups = dict.fromkeys(share.variables for share in shares)
    numbers: dict[Hashable, int] = {}
    class_of = {
        name: numbers.setdefault(tuple(name in group for group in groups), len(numbers))
        for name in dict.fromkeys(name for group in groups for name in group)
    }
    return {group: sorted({class_of[name] for name in group}) for group in groups}


def _ranges(axis: Axis) -> list[list[int]]:
    return atoms_of([np.arange(span.targets[0], span.targets[-1] + 1) for span in axis.spans], axis.size)


def _distinct(cells: np.ndarray, columns: Sequence[np.ndarray]) -> int:
    for column in columns if len(cells) else ():
        cells = np.unique(cells * (column.max() + 1) + column, return_inverse=True)[1]
    return int(cells.max(initial=-1)) + 1


def _interleaves(flags: np.ndarray) -> bool:
    """A tile is one stretch, which may wrap around."""
    return int(np.count_nonzero(flags != np.roll(flags, 1))) > 2


def _counts(axis: Axis) -> bool:
    return axis.meta is not None and axis.meta.kind == "integer" and not axis.is_horizontal


def _is_listed(member: Member) -> bool:
    """Along a dimension of records or stations, and not one of a curvilinear grid."""
    lat = member.share.kind.ds.find("lat")
    return lat is None or len(lat.dims) < 2 or member.dim not in lat.dims
