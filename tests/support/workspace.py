"""A folder in which a test writes files and a config, and runs the workflow as a user would."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from cubetally.errors import UserError

PROJECT = Path(__file__).resolve().parents[2]
LATITUDE = {"units": "degrees_north"}
LONGITUDE = {"units": "degrees_east"}


def days_since(origin="2001-01-01", **attrs):
    return {"units": f"days since {origin}", **attrs}


def one_table(table, top=None, **dataset):
    """A config with the dataset `d`, by default everything under data/, and the table `t`."""
    if "sheet" not in dataset:
        dataset.setdefault("files", "data")
    return {"datasets": {"d": dataset}, "tables": {"t": table}, **(top or {})}


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results"
        self.console = ""

    def netcdf(self, name, file_format="NETCDF4", storage=None, **variables):
        """Write data/NAME. Each variable is ("dim dim", stored values) or ("dim dim", stored values, attributes)."""
        import netCDF4

        path = self.folder / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with netCDF4.Dataset(path, "w", format=file_format) as dataset:
            for variable_name, (dims, stored, *extra) in variables.items():
                stored, attrs = np.asarray(stored), dict(*extra)
                for dim, length in zip(dims.split(), stored.shape, strict=True):
                    if dim not in dataset.dimensions:
                        dataset.createDimension(dim, length)
                options = {"fill_value": attrs.pop("_FillValue", None), **(storage or {}).get(variable_name, {})}
                variable = dataset.createVariable(variable_name, stored.dtype, dims.split(), **options)
                variable.setncatts(attrs)
                variable.set_auto_maskandscale(False)
                variable[...] = stored
        return path

    def zarr(self, name, chunks=None, zarr_format=2, **variables):
        """Write data/NAME. Variables are as for `netcdf`; `chunks` maps dimensions to lengths."""
        import zarr

        path = self.folder / "data" / name
        group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
        for variable_name, (dims, stored, *extra) in variables.items():
            stored, attrs, names = np.asarray(stored), dict(*extra), dims.split()
            lengths = tuple((chunks or {}).get(dim, length) for dim, length in zip(names, stored.shape, strict=True))
            if zarr_format == 2:
                options = {"attributes": {**attrs, "_ARRAY_DIMENSIONS": names}, "fill_value": None}
            else:
                options = {"attributes": attrs, "dimension_names": names}
            array = group.create_array(variable_name, shape=stored.shape, dtype=stored.dtype, chunks=lengths, **options)
            array[...] = stored
        return path

    def command(self, config, *arguments):
        """Save the config. Without `arguments`, the command makes the target `tables` on two cores."""
        text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
        (self.folder / "config.yaml").write_text(text)
        fixed = ["-s", PROJECT / "Snakefile", "--directory", self.folder, "--configfile", self.folder / "config.yaml"]
        return [sys.executable, "-m", "snakemake", *(arguments or ("tables", "--cores", "2")), *map(str, fixed)]

    def attempt(self, config, *arguments, env=None):
        finished = subprocess.run(
            self.command(config, *arguments),
            cwd=self.folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=600,
        )
        self.console = finished.stdout
        return finished.returncode

    def run(self, config, *arguments, env=None):
        assert self.attempt(config, *arguments, env=env) == 0, self.console

    def stops(self, config, *arguments, env=None):
        """Run, expect a failure without a traceback, and return what the console said."""
        assert self.attempt(config, *arguments, env=env) != 0, self.console
        assert "Traceback" not in self.console, self.console
        return self.console

    def tally(self, config, cores=2):
        """Like `run`, but quickly, without Snakemake or child processes. Returns the plan that was carried out."""
        from support.direct import run_directly

        return run_directly(self.folder, yaml.safe_load(config) if isinstance(config, str) else config, cores)

    def ask(self, table, top=None, **dataset):
        """The result of `one_table`."""
        self.tally(one_table(table, top, **dataset))
        return self.table()

    def refusal(self, config):
        """The message with which `tally` stops."""
        with pytest.raises(UserError) as stop:
            self.tally(config)
        return str(stop.value)

    def warnings(self):
        return json.loads((self.results / "provenance.json").read_text())["warnings"]

    def table(self, name="t"):
        import pandas as pd

        return pd.read_parquet(self.results / "tables" / f"{name}.parquet")

    def files(self):
        import pandas as pd

        return pd.read_csv(self.results / "files.csv", keep_default_na=False)
