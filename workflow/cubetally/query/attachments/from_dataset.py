"""A variable of another dataset. Each of its files is aligned on its own, and gives the cells that it matches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta
from cubetally.cf.doubts import Doubt
from cubetally.cf.lookup import lookup
from cubetally.config.specs import DatasetAttachment, Reading
from cubetally.dataset.alignment import Aligner
from cubetally.dataset.coordinates import counterpart
from cubetally.dataset.indexing import spread
from cubetally.dataset.reindexing import Aligned, Spans
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box
from cubetally.query.tasks import AttachedFile, AttachedFiles

MOST_ALIGNED = 64  # files whose alignment is kept

# Gives a file as a dataset that needs no closing. The doubts that its values raise go into the set.
OpenAttached = Callable[[AttachedFile, Reading, set[Doubt]], Dataset]


def dataset_variable(spec: DatasetAttachment, attached: AttachedFiles, ds: Dataset, opener: OpenAttached) -> Aligned:
    """The variable's value for each cell of `ds`. Files are opened as their cells are read."""
    return _Overlay(spec, attached, ds, opener).aligned()


def with_scalars(match: Mapping[str, str], scalars: tuple[str, ...], source: Dataset, ds: Dataset) -> dict[str, str]:
    """`match`, and those of the source's `scalars` that have a counterpart in `ds` which it does not use."""
    used = {found.name for name in match.values() if (found := lookup(ds, name))}
    named = {found.name for name in match if (found := lookup(source, name))}
    own = (found.name for name in scalars if (found := source.find(name)) and not found.dims)
    pairs = ((name, counterpart(ds, source, name)) for name in own if name not in named)
    return {**match, **{name: ours.name for name, ours in pairs if ours and ours.name not in used}}


class _Overlay:
    """The aligned files, laid over each other."""

    def __init__(self, spec: DatasetAttachment, attached: AttachedFiles, ds: Dataset, opener: OpenAttached) -> None:
        self._spec, self._attached, self._ds, self._opener = spec, attached, ds, opener
        self._files = attached.files[:: -1 if spec.overlap == "last" else 1]  # the first with a match counts
        self._doubts: set[Doubt] = set()
        self._aligned = lru_cache(MOST_ALIGNED)(self._align)
        first = self._aligned(0).variable
        self._dims, self._shape = first.dims, first.shape
        self._meta = replace(first.meta, kind="float") if attached.has_floats else first.meta
        ends = [
            [file.spans.get(dim, (0, size)) for dim, size in zip(self._dims, self._shape, strict=True)]
            for file in self._files
        ]
        self._starts, self._stops = np.array(ends, np.int64).reshape(len(ends), len(self._dims), 2).transpose(2, 0, 1)

    def aligned(self) -> Aligned:
        name, first = self._spec.variable, self._aligned(0)
        if len(self._files) == 1:
            variable, matched = first.variable, first.matched
        else:
            variable = Variable(name, self._dims, self._shape, self._meta, first.variable.role, self._read)
            matched = Variable(name, self._dims, self._shape, VariableMeta("integer"), "other", self._matches)
        return Aligned(replace(variable, doubts=lambda: tuple(self._doubts)), matched, self._why)

    def _align(self, at: int) -> Aligned:
        source = self._opener(self._files[at], self._spec.reading, self._doubts)
        variable = lookup(source, self._spec.variable)
        if variable is None:
            raise UserError(f"{source.path} has lost '{self._spec.variable}' since the run began. Run again.")
        match = with_scalars(dict(self._spec.match), self._attached.scalars, source, self._ds)
        return Aligner(source, self._ds, match).align(variable)

    def _near(self, box: Box) -> list[int]:
        """The files that may match a cell of the box."""
        starts, stops = [span.start for span in box], [span.stop for span in box]
        return np.flatnonzero(((self._starts < stops) & (self._stops > starts)).all(axis=1)).tolist()

    def _part(self, variable: Variable, spans: Spans) -> Values:
        return spread(variable.read(tuple(spans[dim] for dim in variable.dims)), variable.dims, self._dims)

    def _givers(self, box: Box, taken: np.ndarray) -> Iterator[tuple[Variable, Spans, Any, np.ndarray]]:
        """Each file that gives cells of the box: its variable, its range, that within the box, and flags of the cells.

        The cells that have been given are flagged in `taken`.
        """
        for at in self._near(box):
            aligned, path = self._aligned(at), self._files[at].path
            if set(aligned.variable.dims) != set(self._dims):
                raise UserError(
                    f"'{self._spec.variable}' has other dimensions in {path} than in {self._files[0].path}. "
                    f"Leave one of them out of datasets.{self._spec.dataset}."
                )
            ends = zip(self._dims, box, self._starts[at].tolist(), self._stops[at].tolist(), strict=True)
            spans = {dim: slice(max(span.start, start), min(span.stop, stop)) for dim, span, start, stop in ends}
            pairs = zip(spans.values(), box, strict=True)
            within: Any = (*(slice(own.start - span.start, own.stop - span.start) for own, span in pairs), ...)
            flags = np.ones((), bool) if aligned.matched is None else self._part(aligned.matched, spans).data != 0
            if taken[within].any():
                if self._spec.overlap not in ("first", "last") and (flags & taken[within]).any():
                    raise UserError(
                        f"several files of dataset '{self._spec.dataset}', such as {path}, match the same cells of "
                        f"{self._ds.path}. If a label or coordinate tells them apart, name it in `match`. Otherwise "
                        f"narrow that dataset's `files`, or give it `overlap: first`."
                    )
                flags = flags & ~taken[within]
            if flags.any():
                taken[within] |= flags
                yield aligned.variable, spans, within, flags

    def _matches(self, box: Box) -> Values:
        taken = np.zeros([span.stop - span.start for span in box], bool)
        for _ in self._givers(box, taken):
            pass
        return Values(taken.view(np.uint8))

    def _read(self, box: Box) -> Values:
        taken = np.zeros([span.stop - span.start for span in box], bool)
        is_float = self._meta.kind == "float"
        blank = np.float32 if self._meta.is_float32 else np.float64 if is_float else None
        data = np.zeros(taken.shape, blank or (np.str_ if self._meta.kind == "text" else np.uint8))
        gaps = np.zeros(taken.shape, bool)
        for variable, spans, within, flags in self._givers(box, taken):
            values = self._part(variable, spans)
            if values.data.shape == taken.shape and is_float == (values.data.dtype.kind == "f") and flags.all():
                data, gaps = values.data, gaps if values.mask is None else values.mask  # no other file can give a cell
                continue
            data = data.astype(np.result_type(data, values.data), copy=False)
            np.copyto(data[within], values.data, where=flags)
            if values.mask is not None:
                np.copyto(gaps[within], values.mask, where=flags)
        lost = gaps | ~taken
        return Values(data).masked(lost)

    def _why(self, cell: Spans) -> str:
        near = self._near(tuple(cell[dim] for dim in self._dims))
        return f"None of its files holds that cell. {self._aligned(near[0] if near else 0).why(cell)}".strip()
