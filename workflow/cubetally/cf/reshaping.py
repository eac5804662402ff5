"""Brings coordinates onto the dimensions of the data, where a file keeps them on others.

Variables are broadcast by the names of their dimensions. Left as stored, a station's name would be paired with the
observations of all stations, and a time on a dimension of its own would select nothing.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from cubetally.cf.attributes import text, words
from cubetally.cf.dataset import Dataset, Variable, index_variable
from cubetally.cf.doubts import AREA_WEIGHTS, Doubt
from cubetally.cf.groups import GroupView
from cubetally.expressions.values import Values
from cubetally.io.source import Box


@dataclass(frozen=True)
class _Link:
    """Each place along the dimension `samples` belongs to one place in the flattened dimensions `owners`."""

    samples: str
    owners: tuple[str, ...]
    places: Callable[[], np.ndarray]  # -1 for none


def without_unused_dimensions(ds: Dataset) -> Dataset:
    """The dataset without the dimensions of length one that no data variable has. Their coordinates become scalars."""
    used = {dim for variable in ds.variables.values() if variable.role == "data" for dim in variable.dims}
    unused = {dim for variable in ds.variables.values() for dim in variable.dims if ds.sizes[dim] == 1} - used
    return without_dimensions(ds, unused) if unused and used else ds


def without_dimensions(ds: Dataset, dropped: set[str]) -> Dataset:
    """The dataset with these dimensions, which have length one, squeezed out of every variable."""
    squeezed = cache(partial(_squeezed, dropped))
    return replace(
        _map_variables(ds, squeezed), sizes={dim: size for dim, size in ds.sizes.items() if dim not in dropped}
    )


def _squeezed(dropped: set[str], variable: Variable) -> Variable:
    if dropped.isdisjoint(variable.dims):
        return variable
    axes = tuple(axis for axis, dim in enumerate(variable.dims) if dim in dropped)
    kept = {dim: size for dim, size in zip(variable.dims, variable.shape, strict=True) if dim not in dropped}

    def read(box: Box) -> Values:
        spans = dict(zip(kept, box, strict=True))
        found = variable.read(tuple(spans.get(dim, slice(0, 1)) for dim in variable.dims))
        return found.rearranged(lambda array: array.squeeze(axes))

    return replace(variable, dims=tuple(kept), shape=tuple(kept.values()), reader=read, stored=None)


def with_ragged_arrays_linked(ds: Dataset, view: GroupView) -> tuple[Dataset, list[Doubt]]:
    """Decode CF's ragged arrays and compression by gathering: what describes a station is repeated for its samples.

    Returns the new dataset, and a doubt for each link that cannot be followed.
    """
    links, doubts = list(_links(ds, view)), []
    for link in links:
        rivals = [other.samples for other in links if set(other.owners) & set(link.owners)]
        beyond = (
            variable
            for variable in ds.variables.values()
            if variable.role == "data" and set(variable.dims) > {*link.owners}
        )
        if len(rivals) > 1 or (len(link.owners) > 1 and any(beyond)):
            doubts.append(_unlinked(ds, link))
            continue
        bare = {dim: index_variable(dim, ds.sizes[dim]) for dim in link.owners if ds.find(dim) is None}
        repeated = cache(partial(_on_samples, link, ds.sizes))
        ds = _map_variables(replace(ds, variables={**ds.variables, **bare}), repeated)
    return ds, doubts


def _unlinked(ds: Dataset, link: _Link) -> Doubt:
    owned = [name for name, variable in ds.variables.items() if set(variable.dims) & set(link.owners)]
    return Doubt(
        "samples without their stations",
        link.samples,
        f"the values along '{link.samples}' are not matched with the coordinates along "
        f"{' and '.join(map(repr, link.owners))}, which other variables use too.",
        "Do not name those coordinates in `select`, `by` or `weights`.",
        names=(*owned, *link.owners, AREA_WEIGHTS),
        along=(link.samples,),
    )


def _links(ds: Dataset, view: GroupView) -> Iterator[_Link]:
    """The links that the file's attributes declare.

    Indexes come before counts, for a profile finds its station before an observation finds its profile.
    """
    for attribute in ("compress", "instance_dimension", "sample_dimension"):
        for name, raw in view.variables.items():
            if not text(raw.array.attrs, attribute) or name not in ds.variables or len(raw.dims) != 1:
                continue
            dims = tuple(view.dimension_name(stored) for stored in words(raw.array.attrs, attribute))
            variable = ds.variables[name]
            distinct = len({*dims, *variable.dims}) == len(dims) + 1
            if variable.stored is None or not dims or not distinct or not all(dim in ds.sizes for dim in dims):
                continue
            if attribute == "sample_dimension":
                yield _Link(dims[0], variable.dims, cache(partial(_places_from_counts, variable, ds.sizes[dims[0]])))
            else:
                size = math.prod(ds.sizes[dim] for dim in dims)
                yield _Link(variable.dims[0], dims, cache(partial(_places_from_indexes, variable, size)))


def _places_from_counts(counts: Variable, samples: int) -> np.ndarray:
    ends = np.cumsum(np.fmax(counts.read().floats(), 0))
    places = ends.searchsorted(np.arange(samples), "right")
    return np.where(places < len(ends), places, -1)


def _places_from_indexes(indexes: Variable, owners: int) -> np.ndarray:
    places = indexes.read().floats()
    return np.where((places >= 0) & (places < owners), places, -1).astype(np.intp)


def _on_samples(link: _Link, sizes: dict[str, int], variable: Variable) -> Variable:
    """The variable with the link's owner dimensions replaced by its sample dimension, if it lies on any of them."""
    owned = [dim for dim in variable.dims if dim in link.owners]
    if not owned or link.samples in variable.dims:
        return variable
    others = [dim for dim in variable.dims if dim not in owned]

    @cache
    def by_owner() -> Values:
        order = [variable.dims.index(dim) for dim in (*owned, *others)]
        return variable.read().rearranged(lambda array: array.transpose(order))

    def read(box: Box) -> Values:
        places, whole = link.places()[box[0]], by_owner()
        if not whole.data.size or (places < 0).all():
            data = np.zeros([span.stop - span.start for span in box], whole.data.dtype)
            return Values(data).masked(np.ones(data.shape, bool))
        along = np.unravel_index(np.maximum(places, 0), [sizes[dim] for dim in link.owners])
        index = (*(along[link.owners.index(dim)] for dim in owned), *box[1:])
        return whole.rearranged(lambda array: array[index]).masked((places < 0).reshape(-1, *[1] * len(others)))

    dims = (link.samples, *others)
    return replace(variable, dims=dims, shape=tuple(sizes[dim] for dim in dims), reader=read, stored=None)


def _map_variables(ds: Dataset, change: Callable[[Variable], Variable]) -> Dataset:
    """The dataset with `change` applied to each variable and to each measure's result."""

    def measured(measure: Callable[[str], Variable], name: str) -> Variable:
        return change(measure(name))

    variables = {name: change(variable) for name, variable in ds.variables.items()}
    return replace(
        ds,
        variables=variables,
        measures={kind: partial(measured, measure) for kind, measure in ds.measures.items()},
    )
