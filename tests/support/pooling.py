"""Small archives, taken through the workflow's own plan and jobs in this process."""

import shutil

import numpy as np
import pytest

import cubetally
from cubetally.errors import UserError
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
        self.folder, self.write, self._workspace = workspace.folder, workspace.netcdf, workspace
        self.plan = None

    def ask(self, table, tables=None, groupings=None, **dataset):
        """The table's columns, as lists with None in the gaps."""
        named = {**(tables or {}), "t": table}
        specs = {name: {"from": "d", "formats": ["parquet"], **spec} for name, spec in named.items()}
        datasets = {"d": {"files": "data/*.nc", "convert": False, **dataset}}
        shutil.rmtree(self._workspace.results, ignore_errors=True)
        run = self._workspace.tally({"datasets": datasets, "tables": specs, "groupings": groupings or {}})
        self.plan, self._files = run._tables["t"].plan, run.datasets["d"].good
        frame = cubetally.open_table(self._workspace.results, "t")
        return {name: column.astype(object).where(column.notna(), None).tolist() for name, column in frame.items()}

    def refusal(self, *arguments, **options):
        with pytest.raises(UserError) as caught:
            self.ask(*arguments, **options)
        return str(caught.value)

    @property
    def warnings(self):
        return "\n".join(self._workspace.warnings())

    @property
    def notes(self):
        return {self._files[at].path.removeprefix("data/"): note for at, note in self.plan.notes.items()}


@pytest.fixture
def archive(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    return Archive(workspace)
