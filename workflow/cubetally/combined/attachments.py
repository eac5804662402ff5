"""Adds a dataset's attachments to a file as it is read."""

import os
from collections.abc import Collection, Hashable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.doubts import Doubt, warn_or_stop
from cubetally.cf.labels import with_path
from cubetally.combined.inputs import DatasetInputs, LoadedAttachment
from cubetally.config.specs import CsvAttachment, DatasetAttachment, FileAttachment, Label, Reading, TableAttachment
from cubetally.config.urls import is_url
from cubetally.dataset.archive import Archive
from cubetally.dataset.coordinates import shared_name
from cubetally.dataset.reindexing import Aligned
from cubetally.errors import BadFile, UserError, warn
from cubetally.expressions.values import Values
from cubetally.io.source import Box
from cubetally.query.attachments.attaching import from_path, require_unused
from cubetally.query.attachments.dataset_files import AttachedFileFinder
from cubetally.query.attachments.from_dataset import dataset_variable
from cubetally.query.attachments.from_file import header_doubts, open_variable
from cubetally.query.attachments.from_table import key_coordinates, table_column
from cubetally.query.attachments.paths import attachment_paths
from cubetally.query.tasks import AttachedFile, AttachedFiles


class Attachments:
    """Some of a dataset's attachments. It can be pickled.

    Attributes:
        loaded: Each of them, by name, with absolute paths.
        near: For an attached dataset's name here and one of our paths, the files of it that may match.
    """

    def __init__(self, inputs: DatasetInputs, names: Collection[str]) -> None:
        self._reading = inputs.spec.reading
        self.loaded = {name: _from(inputs.directory, load()) for name, load in inputs.attached.items() if name in names}
        self.near: dict[tuple[str, str], AttachedFiles] = {}
        self._others = {
            name: (each.dataset.files, {file.path: at for at, file in enumerate(each.dataset.archive.files)})
            for name, each in self.loaded.items()
            if each.dataset
        }
        self._unmatched: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Without the headers of attached datasets, which only planning needs."""
        return vars(self) | {"loaded": {name: each._replace(dataset=None) for name, each in self.loaded.items()}}

    def plan(self, name: str, archive: Archive, files: Iterable[int]) -> None:
        """For an attachment that no table's plan covers: finds what goes with these files, and reports its doubts."""
        spec, *_, other = self.loaded[name]
        doubts: list[Doubt] = []
        if other and isinstance(spec, DatasetAttachment):
            finder = AttachedFileFinder(spec, other.archive)
            self.near |= {(name, archive.path(at)): finder.files_for(archive.ds(at)) for at in files}
            doubts += finder.doubts()
        elif isinstance(spec, FileAttachment):
            for path in {attachment_paths(spec, archive.files[at].labels)[0] for at in files}:
                doubts += header_doubts(*open_variable(path, spec.variable, name, self._reading))
        for warning in warn_or_stop(doubts):
            warn(warning)

    def variable(self, name: str, ds: Dataset, labels: dict[str, Label], closer: ExitStack) -> Variable:
        """The attachment on the cells of `ds`. `closer` holds the files that it opens."""
        spec, table, groupers, _ = self.loaded[name]
        try:
            require_unused(ds, name)
            if isinstance(spec, TableAttachment):
                assert table is not None
                aligned = table_column(table, spec.column, ds, groupers, spec.match)
            elif isinstance(spec, DatasetAttachment):
                opener = partial(self._open_other, name, closer)
                aligned = dataset_variable(spec, self.near[name, ds.path], ds, opener)
            else:
                aligned = from_path(attachment_paths(spec, labels)[0], spec, name, ds, self._reading)
        except BadFile:
            raise
        except UserError as error:
            raise UserError(f"attach.{name}: {error}") from None
        return replace(aligned.variable, name=name, reader=partial(self._read, name, aligned, ds.path))

    def dependence(self, name: str, path: str, labels: dict[str, Label]) -> tuple[Hashable, list[str]]:
        """What the attachment's values in one file follow from: a source, and the names that it is matched on."""
        spec, table, groupers, _ = self.loaded[name]
        if isinstance(spec, DatasetAttachment):
            return path, []
        if isinstance(spec, CsvAttachment):
            return attachment_paths(spec, labels)[0], list(spec.match)
        matched = [ours for _, ours in spec.match]
        if isinstance(spec, TableAttachment):
            assert table is not None
            return None, matched + [each for key in table.keys for each in key_coordinates(key, groupers)]
        (attached,) = attachment_paths(spec, labels)
        source, found = open_variable(attached, spec.variable, name, self._reading)
        along = [each.name for each in source.variables.values() if each.dims and {*each.dims} <= {*found.dims}]
        return attached, matched + [shared_name(source, each) for each in (*found.dims, *along)]

    def _open_other(
        self, name: str, closer: ExitStack, file: AttachedFile, reading: Reading, doubts: set[Doubt]
    ) -> Dataset:
        """A file of an attached dataset. The doubts that its values raise go into `doubts`."""
        files, numbers = self._others[name]
        _, ds = closer.enter_context(files.opened(numbers[file.path]))

        def read(variable: Variable, box: Box) -> Values:
            values = variable.read(box)
            doubts.update(variable.doubts())
            return values

        variables = {key: replace(each, reader=partial(read, each)) for key, each in ds.variables.items()}
        return with_path(replace(ds, variables=variables), file.path, file.labels, reading)

    def _read(self, name: str, aligned: Aligned, path: str, box: Box) -> Values:
        """Reads an attachment, and warns the first time that it lacks a cell which it should have."""
        if aligned.matched is not None and self.loaded[name].spec.unmatched == "stop" and name not in self._unmatched:
            spans = dict(zip(aligned.variable.dims, box, strict=True))
            if not aligned.matched.read(tuple(spans[dim] for dim in aligned.matched.dims)).data.all():
                self._unmatched.add(name)
                warn(f"attach.{name}: some cells of {path} have no match in it, so it is missing there.")
        return aligned.variable.read(box)


def _from(directory: str, loaded: LoadedAttachment) -> LoadedAttachment:
    """The attachment with a path that outlives a change of the working directory."""
    spec = loaded.spec
    if not isinstance(spec, FileAttachment | CsvAttachment) or is_url(spec.file):
        return loaded
    return loaded._replace(spec=replace(spec, file=os.path.join(directory, spec.file)))
