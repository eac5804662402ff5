"""Takes files through the checks, joins, attachments and the engine in this process, as the workflow's jobs do."""

from contextlib import ExitStack

import numpy as np
import pytest

from cubetally.attachments.attaching import attach
from cubetally.cf.labelled import with_labels
from cubetally.cf.opening import open_cube
from cubetally.config.loading import load_settings
from cubetally.engine.finishing import finish_table
from cubetally.engine.matching import require_matches
from cubetally.engine.reduction import reduce_sweeps
from cubetally.engine.sweep import bind
from cubetally.errors import UserError
from cubetally.inventory.listing import list_files
from cubetally.storage.opening import open_source
from cubetally.survey.archive import Surveyed
from cubetally.survey.assignment import assign, assign_rows
from cubetally.survey.codec import dump_facts, load_facts
from cubetally.survey.facts import facts_of
from cubetally.survey.joining import joined
from cubetally.tables.as_cube import as_cube
from cubetally.tables.frames import to_frame
from support.workspace import LATITUDE, LONGITUDE, days_since


def times(*days, dim="time", **attrs):
    return dim, np.array(days, float), days_since(**attrs)


def lats(*degrees, dim="lat", dtype="f8"):
    return dim, np.array(degrees, dtype), LATITUDE


def lons(*degrees, dim="lon", dtype="f8"):
    return dim, np.array(degrees, dtype), LONGITUDE


class Archive:
    """The dataset `d`, by default data/*.nc, and the table `t`. The working directory is the workspace's."""

    def __init__(self, workspace):
        self.folder, self.write = workspace.folder, workspace.netcdf
        self.assignment = None

    def ask(self, table, tables=None, groupings=None, **dataset):
        """The table's columns, as lists with None in the gaps."""
        specs = {name: {"from": "d", **spec} for name, spec in {**(tables or {}), "t": table}.items()}
        raw = {"datasets": {"d": {"files": "data/*.nc", **dataset}}, "tables": specs, "groupings": groupings or {}}
        settings = load_settings(raw)
        self._files = [self._surveyed(entry, settings) for entry in list_files(settings.datasets["d"], "results")]
        finished = {}
        for name, spec in settings.tables.items():
            finished[name] = self._table(settings, spec, finished)
        frame = to_frame(finished["t"])
        return {name: column.astype(object).where(column.notna(), None).tolist() for name, column in frame.items()}

    def refusal(self, *arguments, **options):
        with pytest.raises(UserError) as caught:
            self.ask(*arguments, **options)
        return str(caught.value)

    @property
    def warnings(self):
        return "\n".join(self.assignment.warnings)

    @property
    def notes(self):
        return {self._files[at].path.removeprefix("data/"): note for at, note in self.assignment.notes.items()}

    def _surveyed(self, entry, settings):
        with open_source(entry.path) as source:
            packed = dump_facts([facts_of(open_cube(source, settings.datasets["d"].reading))])
        return Surveyed(entry.path, entry.labels, *load_facts(packed))

    def _table(self, settings, spec, finished):
        if spec.source in finished:
            cube = as_cube(finished[spec.source])
            self.assignment = assign_rows(spec, cube)
            sweeps = [sweep for work in self.assignment.work for sweep in bind(cube, spec, work, over_table=True)]
            pieces = reduce_sweeps([sweeps], 2000)[0].pieces
        else:
            self.assignment = assign(spec, settings.datasets["d"], self._files, settings.grouping_names)
            pieces = [piece for work in self.assignment.work for piece in self._pieces(settings, spec, work, finished)]
        return finish_table(spec, pieces, 2000, 10, self.assignment.units, finished.get(spec.source))

    def _pieces(self, settings, spec, work, finished):
        dataset, lead = settings.datasets["d"], self._files[work.members[0]]
        groupings = {name: found for table in settings.tables.values() for name, found in table.groupings.items()}
        with ExitStack() as stack:
            sources = [stack.enter_context(open_source(self._files[at].path)) for at in work.members]
            cube = joined([open_cube(source, dataset.reading) for source in sources])
            cube = with_labels(cube, {**lead.labels, "file": lead.path}, dataset.reading.time)
            attached = attach(cube, dataset.attach, lead.labels, dataset.reading, finished.get, spec, groupings)
            sweeps = list(bind(attached.cube, spec, work))
            require_matches(sweeps, attached, "attach", 2000)
            return reduce_sweeps([sweeps], 2000)[0].pieces


@pytest.fixture
def archive(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    return Archive(workspace)
