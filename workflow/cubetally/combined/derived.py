"""Attached and defined variables, which are made from a file as it is read, just as a table makes them."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.labels import with_path
from cubetally.combined import forking
from cubetally.combined.attachments import Attachments
from cubetally.combined.inputs import DatasetInputs
from cubetally.config.naming import TIME_PARTS, split_part
from cubetally.dataset.archive import Archive
from cubetally.dataset.joining import joined
from cubetally.errors import UserError
from cubetally.expressions.tree import Along, Name, Node, names, walk
from cubetally.expressions.values import Values
from cubetally.io.source import Box
from cubetally.query.along.tracks import FileSteps, Track
from cubetally.query.along.variables import NO_HALO, with_expressions
from cubetally.query.tasks import FileSet, FileTask


class DerivedVariables:
    """Reads a dataset's variables, among them those that no file holds. It can be pickled.

    Attributes:
        expressions: For each such variable that is wanted, what it is made of.
        attachments: Those that the expressions use.
        on_coordinates: The variables that use no data of the files, and so have no cells but those of others.
    """

    def __init__(self, inputs: DatasetInputs, wanted: Iterable[str]) -> None:
        self._files, self._reading = inputs.files, inputs.spec.reading
        define = inputs.spec.define
        self.expressions: dict[str, Node] = {
            name: define.get(name, Name(name)) for name in wanted if name in define or name in inputs.attached
        }
        used = {name for each in self.expressions for name in self._inputs(each)}
        self.attachments = Attachments(inputs, used)
        held = {name for schema in inputs.archive.schema_groups for name in schema.ds.data_variables()}
        self.on_coordinates = [name for name in self.expressions if held.isdisjoint(self._inputs(name))]
        for name in self.on_coordinates:
            if any(isinstance(node, Along) for node in walk(self.expressions[name])):
                raise UserError(f"variables: '{name}' has a function along time of no variable that the files hold.")
        self._listed = [(file.path, file.labels) for file in inputs.archive.files] if self.expressions else []
        self._numbers = {path: at for at, (path, _) in enumerate(self._listed)}
        self._tasks: dict[tuple[int, str], tuple[FileSet, tuple[Track, ...]]] = {}

    def follow(self, tasks: Iterable[FileTask]) -> None:
        """Takes from a plan which files are joined for each variable, and where its halo lies."""
        for task in tasks:
            for name in self.expressions.keys() & set(task.variables):
                self._tasks[task.members[0], name] = task.members, task.tracks
            for name, by_path in task.attached.items():
                self.attachments.near |= {(name, path): files for path, files in by_path.items()}

    def lay_on(self, name: str, archive: Archive, files: Sequence[int]) -> None:
        """Prepares to read one of `on_coordinates` on the cells of these files."""
        for each in self._attached_to(name):
            self.attachments.plan(each, archive, files)

    def read(self, at: int, name: str, box: Box) -> Values:
        """A box of any variable of a file. For `VirtualArray.read`."""
        if name not in self.expressions:
            return self._files.read(at, name, box)
        with self._opened(at, name) as variable:
            return self._files.values_of(variable, box)

    def describe(self, at: int, name: str) -> tuple[Variable, dict[str, int]]:
        """A variable as one file gives it, which cannot be read, and the chunks of its largest input."""
        with self._opened(at, name) as variable:
            if variable.meta.kind not in ("float", "integer"):
                raise UserError(f"variables: '{name}' holds no numbers.")
            source = max(variable.sources(), key=lambda each: math.prod(each.shape))
            chunks = dict(zip(source.dims, source.stored.array.chunks, strict=True)) if source.stored else {}
            return replace(variable, role="data", stored=None), chunks

    def identity(self, archive: Archive, at: int, variable: Variable) -> Hashable:
        """For one of `on_coordinates`, a value that is equal for files which give it the same values."""
        ds, used, sources = archive.group_of[at].ds, self._inputs(variable.name), []
        for name in self._attached_to(variable.name):
            source, matched_on = self.attachments.dependence(name, *self._listed[at])
            sources.append(source)
            used.update(split_part(each)[0] for each in matched_on)
        named = {found.name for name in used if (found := ds.find(name) or (name in TIME_PARTS and ds.find("time")))}
        matched = [
            name
            for name, each in ds.variables.items()
            if name in named or (each.role == "coordinate" and each.dims and {*each.dims} <= {*variable.dims})
        ]
        return *sources, *(found and found.digest for name in matched for found in [archive.coordinate(at, name)])

    def _inputs(self, name: str) -> set[str]:
        return {split_part(each)[0] for each in names(self.expressions[name])}

    def _attached_to(self, name: str) -> list[str]:
        return sorted(self._inputs(name) & self.attachments.loaded.keys())

    @contextmanager
    def _opened(self, at: int, name: str) -> Iterator[Variable]:
        members, tracks = self._tasks.get((at, name), ((at,), ()))
        define = {} if name in self.attachments.loaded else {name: self.expressions[name]}

        def neighbour(holder: FileSteps) -> AbstractContextManager[Dataset]:
            return self._dataset(tuple(self._numbers[path] for path in holder.paths), name)

        with self._dataset(members, name) as ds:
            yield with_expressions(ds, [], define, tracks, replace(NO_HALO, open=neighbour)).variables[name]

    @contextmanager
    def _dataset(self, members: FileSet, name: str) -> Iterator[Dataset]:
        """The files as one, with the attachments that the variable `name` uses."""
        used, (path, labels) = self._attached_to(name), self._listed[members[0]]
        with forking.reading(), ExitStack() as stack:
            if used:  # an attached file may be netCDF, whatever the dataset's own are
                stack.enter_context(forking.sharing_hdf5())
            ds = joined([stack.enter_context(self._files.opened(at))[1] for at in members])
            ds = with_path(replace(ds, path=path), path, labels, self._reading)
            attached = {each: self.attachments.variable(each, ds, labels, stack) for each in used}
            yield replace(ds, variables={**ds.variables, **attached})
