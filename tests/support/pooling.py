"""Takes files through the checks, joins, attachments and the engine in this process, as the workflow's jobs do."""

from contextlib import ExitStack

import numpy as np
import pytest

from cubetally.cf.labels import with_labels
from cubetally.cf.opening import decode_source
from cubetally.config.loading import load_settings
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.files import list_files
from cubetally.dataset.header import header_of
from cubetally.dataset.header_codec import dump_headers, load_headers
from cubetally.dataset.joining import joined
from cubetally.engine.finalize import finalize_table
from cubetally.engine.matching import require_matches
from cubetally.engine.reduction import reduce_queries
from cubetally.errors import UserError
from cubetally.io.opening import open_source
from cubetally.query.attachments.attaching import attach
from cubetally.query.binding import bind
from cubetally.query.planning import plan_over_table, plan_table
from cubetally.tables.as_dataset import as_dataset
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
        self.plan = None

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
        return "\n".join(self.plan.warnings)

    @property
    def notes(self):
        return {self._files[at].path.removeprefix("data/"): note for at, note in self.plan.notes.items()}

    def _surveyed(self, entry, settings):
        with open_source(entry.path) as source:
            packed = dump_headers([header_of(decode_source(source, settings.datasets["d"].reading))])
        return ArchiveFile(entry.path, entry.labels, *load_headers(packed))

    def _table(self, settings, spec, finished):
        if spec.source in finished:
            cube = as_dataset(finished[spec.source])
            self.plan = plan_over_table(spec, cube)
            sweeps = [sweep for work in self.plan.tasks for sweep in bind(cube, spec, work, over_table=True)]
            pieces = reduce_queries([sweeps], 2000)[0].pieces
        else:
            self.plan = plan_table(spec, settings.datasets["d"], self._files, settings.grouping_names)
            pieces = [piece for work in self.plan.tasks for piece in self._pieces(settings, spec, work, finished)]
        return finalize_table(spec, pieces, 2000, 10, self.plan.units, finished.get(spec.source))

    def _pieces(self, settings, spec, work, finished):
        dataset, lead = settings.datasets["d"], self._files[work.members[0]]
        groupings = {name: found for table in settings.tables.values() for name, found in table.groupings.items()}
        with ExitStack() as stack:
            sources = [stack.enter_context(open_source(self._files[at].path)) for at in work.members]
            cube = joined([decode_source(source, dataset.reading) for source in sources])
            cube = with_labels(cube, {**lead.labels, "file": lead.path}, dataset.reading.time)
            attached = attach(cube, dataset.attach, lead.labels, dataset.reading, finished.get, spec, groupings)
            sweeps = list(bind(attached.ds, spec, work))
            require_matches(sweeps, attached, "attach", 2000)
            return reduce_queries([sweeps], 2000)[0].pieces


@pytest.fixture
def archive(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    return Archive(workspace)
