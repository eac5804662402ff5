"""Brings coordinates onto the dimensions of the data, where a file keeps them on others.

Fields meet by the names of their dimensions. Left as stored, a station's name would meet the observations of all
stations, and a time on a dimension of its own would select nothing.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from cubetally.cf.attributes import text, words
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, index_field
from cubetally.cf.scope import Scope
from cubetally.expressions.values import Values
from cubetally.storage.source import Box


@dataclass(frozen=True)
class _Link:
    """Each place along the dimension `samples` belongs to one place in the flattened dimensions `owners`."""

    samples: str
    owners: tuple[str, ...]
    places: Callable[[], np.ndarray]  # -1 for none


def without_stray_dimensions(cube: Cube) -> Cube:
    """A coordinate on a dimension of length one that no data variable has is a scalar."""
    used = {dim for field in cube.fields.values() if field.role == "data" for dim in field.dims}
    stray = {dim for field in cube.fields.values() for dim in field.dims if cube.sizes[dim] == 1} - used
    return without_dimensions(cube, stray) if stray and used else cube


def without_dimensions(cube: Cube, stray: set[str]) -> Cube:
    """They have length one."""
    squeezed = cache(partial(_squeezed, stray))
    return replace(_changed(cube, squeezed), sizes={dim: size for dim, size in cube.sizes.items() if dim not in stray})


def _squeezed(stray: set[str], field: Field) -> Field:
    if stray.isdisjoint(field.dims):
        return field
    axes = tuple(axis for axis, dim in enumerate(field.dims) if dim in stray)
    kept = {dim: size for dim, size in zip(field.dims, field.shape, strict=True) if dim not in stray}

    def read(box: Box) -> Values:
        spans = dict(zip(kept, box, strict=True))
        found = field.read(tuple(spans.get(dim, slice(0, 1)) for dim in field.dims))
        return found.rearranged(lambda array: array.squeeze(axes))

    return replace(field, dims=tuple(kept), shape=tuple(kept.values()), reader=read, stored=None)


def with_samples_linked(cube: Cube, scope: Scope) -> tuple[Cube, list[str]]:
    """For CF's ragged arrays and compression by gathering. Also warnings, of links that cannot be followed."""
    links, warnings = list(_links(cube, scope)), []
    for link in links:
        rivals = [other.samples for other in links if set(other.owners) & set(link.owners)]
        beyond = (field for field in cube.fields.values() if field.role == "data" and set(field.dims) > {*link.owners})
        if len(rivals) > 1 or (len(link.owners) > 1 and any(beyond)):
            warnings.append(
                f"the values along '{link.samples}' are not matched with the coordinates along "
                f"{' and '.join(map(repr, link.owners))}, which other variables use too. "
                "Do not select, group or weight them by those coordinates."
            )
            continue
        bare = {dim: index_field(dim, cube.sizes[dim]) for dim in link.owners if cube.find(dim) is None}
        repeated = cache(partial(_on_samples, link, cube.sizes))
        cube = _changed(replace(cube, fields={**cube.fields, **bare}), repeated)
    return cube, warnings


def _links(cube: Cube, scope: Scope) -> Iterator[_Link]:
    """Indexes come before counts, for a profile finds its station before an observation finds its profile."""
    for attribute in ("compress", "instance_dimension", "sample_dimension"):
        for name, variable in scope.variables.items():
            if not text(variable.array.attrs, attribute) or name not in cube.fields or len(variable.dims) != 1:
                continue
            dims = tuple(scope.dimension_name(stored) for stored in words(variable.array.attrs, attribute))
            field = cube.fields[name]
            distinct = len({*dims, *field.dims}) == len(dims) + 1
            if field.stored is None or not dims or not distinct or not all(dim in cube.sizes for dim in dims):
                continue
            if attribute == "sample_dimension":
                yield _Link(dims[0], field.dims, cache(partial(_places_from_counts, field, cube.sizes[dims[0]])))
            else:
                size = math.prod(cube.sizes[dim] for dim in dims)
                yield _Link(field.dims[0], dims, cache(partial(_places_from_indexes, field, size)))


def _places_from_counts(counts: Field, samples: int) -> np.ndarray:
    ends = np.cumsum(np.fmax(counts.read().floats(), 0))
    places = ends.searchsorted(np.arange(samples), "right")
    return np.where(places < len(ends), places, -1)


def _places_from_indexes(indexes: Field, owners: int) -> np.ndarray:
    places = indexes.read().floats()
    return np.where((places >= 0) & (places < owners), places, -1).astype(np.intp)


def _on_samples(link: _Link, sizes: dict[str, int], field: Field) -> Field:
    owned = [dim for dim in field.dims if dim in link.owners]
    if not owned or link.samples in field.dims:
        return field
    others = [dim for dim in field.dims if dim not in owned]

    @cache
    def by_owner() -> Values:
        order = [field.dims.index(dim) for dim in (*owned, *others)]
        return field.read().rearranged(lambda array: array.transpose(order))

    def read(box: Box) -> Values:
        places, whole = link.places()[box[0]], by_owner()
        if not whole.data.size or (places < 0).all():
            data = np.zeros([span.stop - span.start for span in box], whole.data.dtype)
            return _with_gaps(Values(data), np.ones(data.shape, bool))
        along = np.unravel_index(np.maximum(places, 0), [sizes[dim] for dim in link.owners])
        index = (*(along[link.owners.index(dim)] for dim in owned), *box[1:])
        return _with_gaps(whole.rearranged(lambda array: array[index]), (places < 0).reshape(-1, *[1] * len(others)))

    dims = (link.samples, *others)
    return replace(field, dims=dims, shape=tuple(sizes[dim] for dim in dims), reader=read, stored=None)


def _with_gaps(values: Values, gaps: np.ndarray) -> Values:
    if not gaps.any():
        return values
    if values.data.dtype.kind == "f":
        return Values(np.where(gaps, np.nan, values.data))
    return Values(values.data, values.missing() | gaps)


def _changed(cube: Cube, change: Callable[[Field], Field]) -> Cube:
    def measured(measure: Callable[[str], Field], variable: str) -> Field:
        return change(measure(variable))

    fields = {name: change(field) for name, field in cube.fields.items()}
    return replace(
        cube,
        fields=fields,
        measures={kind: partial(measured, measure) for kind, measure in cube.measures.items()},
    )
