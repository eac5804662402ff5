"""Puts a variable of one dataset on the dimensions of another, by the values of their coordinates."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.lookup import known_names, lookup
from cubetally.dataset.coordinates import agree, corresponding, index_cells, is_counter
from cubetally.dataset.indexing import connected, dimension_order, spread
from cubetally.dataset.reindexing import Aligned, Indexer, LookupKey, key_by_value, reindexed
from cubetally.errors import UserError, listing, unknown

Pair = tuple[Variable, Variable]  # a coordinate of the source, and its counterpart


class Aligner:
    """Aligns variables of `source` with `ds`, as xarray's `reindex_like` does, but lazily."""

    def __init__(self, source: Dataset, ds: Dataset, match: Mapping[str, str] | None = None) -> None:
        """`match` names coordinates of `source`, and those of `ds` that they are matched on before any others."""
        self._source, self._ds = source, ds
        self._named = [(matched_on(source, theirs), matched_on(ds, ours)) for theirs, ours in (match or {}).items()]
        self._agrees: dict[str, bool] = {}

    def align(self, variable: Variable) -> Aligned:
        """The variable on the dimensions of `ds`. Where the coordinates agree, only its dimensions are renamed."""
        named = []
        for own, other in self._named:
            if not own.dims:  # a scalar is matched as an axis of length 1
                own, variable = _with_axis(own, own.name), _with_axis(variable, own.name)
            if not set(own.dims) <= set(variable.dims):
                raise UserError(f"`match`: '{variable.name}' of {self._source.path} does not lie along '{own.name}'.")
            named.append((own, other))
        renamed: dict[str, str] = {}  # dimensions along which the two agree cell by cell
        indexers = []
        for dims, pairs in self._groups(variable, named):
            if (names := self._renaming(dims, pairs)) is not None:
                renamed |= names
            elif pairs:
                indexers.append(self._indexer(dims, pairs))
            elif self._source.sizes[dims[0]] != 1:
                raise UserError(self._why_unalignable(variable, dims[0]))
        if len(set(renamed.values())) == len(variable.dims):
            return Aligned(replace(variable, dims=tuple(renamed[dim] for dim in variable.dims)))
        for dim, name in renamed.items():
            positions = lookup(Dataset("", {}, self._ds.sizes), name)
            assert positions is not None
            indexers.append(Indexer((dim,), (LookupKey((positions,), lambda values: values.data),), None))
        return reindexed(variable, indexers, dimension_order(self._ds), self._source.path)

    def _groups(self, variable: Variable, named: list[Pair]) -> list[tuple[tuple[str, ...], list[Pair]]]:
        """Dimensions that are matched together, and the coordinates that they are matched on."""
        source = self._source
        pairs = [pair for pair in corresponding(self._ds, source, variable.dims) if pair[0].name != variable.name]
        pairs = [pair for pair in pairs if all(pair[1].name != other.name for _, other in named)]
        ranks = [_rank(source, own) for own, _ in pairs]
        chosen = list(named)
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

    def _renaming(self, dims: tuple[str, ...], pairs: list[Pair]) -> dict[str, str] | None:
        """The name in `ds` of each of `dims`, if the two agree along them cell by cell."""
        if not pairs:
            (dim,) = dims
            return {dim: dim} if self._ds.sizes.get(dim) == self._source.sizes[dim] else None
        names: dict[str, str] = {}
        for own, other in pairs:
            if own.name not in self._agrees:
                self._agrees[own.name] = agree(own, other)
            if not self._agrees[own.name]:
                return None
            if any(names.setdefault(dim, name) != name for dim, name in zip(own.dims, other.dims, strict=True)):
                return None
        return names

    def _indexer(self, dims: tuple[str, ...], pairs: list[Pair]) -> Indexer:
        shape = [self._source.sizes.get(dim, 1) for dim in dims]
        levels, index = index_cells([spread(own.read(), own.dims, dims) for own, _ in pairs], shape)
        keys = (
            key_by_value(other, distinct, own.meta, self._source.path, self._ds.path)
            for (own, other), distinct in zip(pairs, levels, strict=True)
        )
        return Indexer(dims, tuple(keys), index)

    def _why_unalignable(self, variable: Variable, dim: str) -> str:
        sizes = self._ds.sizes
        start = f"'{variable.name}' of {self._source.path} has {self._source.sizes[dim]:,} cells along '{dim}'"
        if dim in sizes:
            return f"{start} and {self._ds.path} has {sizes[dim]:,}, with no coordinate in both to match them by."
        return (
            f"{start}, a dimension that {self._ds.path} lacks. Its dimensions are {listing(sizes) or 'none'}. "
            "If one of them is the same, give both one name with the dataset's `rename`, or pair them in `match`."
        )


def matched_on(ds: Dataset, name: str) -> Variable:
    """The variable that a name in `match` means."""
    if (found := lookup(ds, name)) is None:
        raise UserError(f"`match` names, in {ds.path}, an {unknown('coordinate', name, known_names(ds))}")
    return found


def _with_axis(variable: Variable, dim: str) -> Variable:
    """The variable with a first dimension of length 1."""
    return replace(
        variable,
        dims=(dim, *variable.dims),
        shape=(1, *variable.shape),
        reader=lambda box: variable.read(box[1:]).rearranged(lambda array: np.asarray(array)[np.newaxis][box[0]]),
        stored=None,
    )


def _rank(source: Dataset, coordinate: Variable) -> int:
    """Which coordinates a dimension is matched on, lowest first: its index, names, positions, a counter, others."""
    is_axis = coordinate.dims == (coordinate.name,)
    if source.aliases.get("time", "time") == coordinate.name or (is_axis and not is_counter(coordinate)):
        return 0
    if coordinate.meta.kind == "text":
        return 1
    return 2 if coordinate.meta.axis else 3 if is_axis else 4


def _dims(pairs: Iterable[Pair]) -> set[str]:
    return {dim for own, _ in pairs for dim in own.dims}
