"""Puts a variable of one cube on the dimensions of another, by coordinate value."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.levels import comparable_units, same_values
from cubetally.cf.lookup import lookup
from cubetally.config.naming import TIME_PARTS
from cubetally.dataset.gathering import HELD_CELLS, Aligned, Link, Route, by_value, gathered
from cubetally.dataset.indexing import RowIndex, connected, dimension_order, factorised, spread
from cubetally.errors import UserError, listing
from cubetally.expressions.values import Values

SMALLEST_MODEL_GRID = 100
Pair = tuple[Variable, Variable]  # a coordinate of the source, and the cube's


def shared_name(ds: Dataset, name: str) -> str:
    """The name by which other files know the field: "lat" for "latitude"."""
    return next((alias for alias, actual in ds.aliases.items() if actual == name), name)


def counterpart(ds: Dataset, source: Dataset, name: str) -> Variable | None:
    """The cube's field for the source's coordinate. A `month` that the cube lacks is that of its time."""
    found = ds.find(shared_name(source, name)) or ds.variables.get(name)
    time = ds.find("time")
    if found is None and name in TIME_PARTS and time is not None and time.meta.kind == "time":
        return lookup(ds, f"time.{name}")
    return found


class Aligner:
    def __init__(self, source: Dataset, ds: Dataset) -> None:
        self._source, self._ds = source, ds
        self._same: dict[str, bool] = {}

    def align(self, variable: Variable) -> Aligned:
        renamed: dict[str, str] = {}  # dimensions along which the two agree cell by cell
        routes = []
        for dims, pairs in self._groups(variable):
            if (names := self._agreeing(dims, pairs)) is not None:
                renamed |= names
            elif pairs:
                routes.append(self._route(dims, pairs))
            elif self._source.sizes[dims[0]] != 1:
                raise UserError(self._unalignable(variable, dims[0]))
        if len(set(renamed.values())) == len(variable.dims):
            return Aligned(replace(variable, dims=tuple(renamed[dim] for dim in variable.dims)))
        for dim, name in renamed.items():
            positions = lookup(Dataset("", {}, self._ds.sizes), name)
            assert positions is not None
            routes.append(Route((dim,), (Link((positions,), lambda values: values.data),), None))
        return gathered(variable, routes, dimension_order(self._ds), self._source.path)

    def _groups(self, variable: Variable) -> list[tuple[tuple[str, ...], list[Pair]]]:
        """Dimensions that are matched together, and the coordinates that they are matched on."""
        source = self._source
        pairs = [
            (own, other)
            for own in source.variables.values()
            if own is not variable and own.dims and set(own.dims) <= set(variable.dims)
            if own.role == "coordinate" and (other := counterpart(self._ds, source, own.name)) is not None
        ]
        ranks = [_rank(source, own) for own, _ in pairs]
        chosen: list[Pair] = []
        for rank in sorted(set(ranks)):
            settled = _dims(chosen)
            alike = (pair for pair, own in zip(pairs, ranks, strict=True) if own == rank)
            chosen += [pair for pair in alike if not settled.issuperset(pair[0].dims)]
        groups = [[chosen[at] for at in places] for places in connected([own.dims for own, _ in chosen])]
        bare = [dim for dim in variable.dims if dim not in _dims(chosen)]
        return [
            *((tuple(dim for dim in variable.dims if dim in _dims(group)), group) for group in groups),
            *(((dim,), []) for dim in bare),
        ]

    def _agreeing(self, dims: tuple[str, ...], pairs: list[Pair]) -> dict[str, str] | None:
        if not pairs:
            (dim,) = dims
            return {dim: dim} if self._ds.sizes.get(dim) == self._source.sizes[dim] else None
        names: dict[str, str] = {}
        for own, other in pairs:
            if own.name not in self._same:
                self._same[own.name] = (
                    own.shape == other.shape and comparable_units(own.meta, other.meta) and _equal(own, other)
                )
            if not self._same[own.name]:
                return None
            if any(names.setdefault(dim, name) != name for dim, name in zip(own.dims, other.dims, strict=True)):
                return None
        return names

    def _route(self, dims: tuple[str, ...], pairs: list[Pair]) -> Route:
        shape = [self._source.sizes[dim] for dim in dims]
        links, codes, counts = [], [], []
        for own, other in pairs:
            values = spread(own.read(), own.dims, dims).rearranged(lambda array: np.broadcast_to(array, shape))
            levels, places = factorised(values)
            links.append(by_value(other, levels, own.meta, self._source.path, self._ds.path))
            codes.append(places)
            counts.append(len(levels))
        return Route(dims, tuple(links), RowIndex(codes, counts))

    def _unalignable(self, variable: Variable, dim: str) -> str:
        sizes = self._ds.sizes
        start = f"'{variable.name}' of {self._source.path} has {self._source.sizes[dim]:,} cells along '{dim}'"
        if dim in sizes:
            return f"{start} and {self._ds.path} has {sizes[dim]:,}, with no coordinate in both to match them by."
        return (
            f"{start}, a dimension that {self._ds.path} lacks. Its dimensions are {listing(sizes) or 'none'}. "
            "If one of them is the same, give both one name with the dataset's `rename`."
        )


def _equal(own: Variable, other: Variable) -> bool:
    cells = math.prod(own.shape)
    # Ocean models leave gaps, 0 or -1 in their grids over land, in some of their files only.
    spare = cells // 2 if own.meta.axis and len(own.dims) > 1 and cells >= SMALLEST_MODEL_GRID else 0
    step = max(1, HELD_CELLS // max(1, math.prod(own.shape[1:])))
    for start in range(0, own.shape[0], step):
        box = (slice(start, min(start + step, own.shape[0])), *(slice(0, size) for size in own.shape[1:]))
        one, two = own.read(box), other.read(box)
        if one.data.dtype == two.data.dtype and one.mask is two.mask and np.array_equal(one.data, two.data):
            continue
        differ = ~same_values(one, own.meta, two, other.meta)
        spare -= int(np.count_nonzero(differ))
        if spare < 0 or (differ.any() and not (_is_blank(one) | _is_blank(two))[differ].all()):
            return False
    return True


def _is_blank(degrees: Values) -> np.ndarray:
    return np.asarray(degrees.missing() | (degrees.data == 0) | (degrees.data == -1))


def _rank(source: Dataset, coordinate: Variable) -> int:
    """A dimension is matched on those of its coordinates that come first."""
    is_axis = coordinate.dims == (coordinate.name,)
    if source.aliases.get("time", "time") == coordinate.name or (is_axis and not _merely_counts(coordinate)):
        return 0
    if coordinate.meta.kind == "text":
        return 1
    return 2 if coordinate.meta.axis else 3 if is_axis else 4


def _merely_counts(axis: Variable) -> bool:
    if axis.meta.kind not in ("integer", "float") or axis.meta.axis:
        return False
    data = axis.read().data
    return bool((np.diff(data) == 1).all() and np.isin(data[:1], (0, 1)).all())


def _dims(pairs: Iterable[Pair]) -> set[str]:
    return {dim for own, _ in pairs for dim in own.dims}
