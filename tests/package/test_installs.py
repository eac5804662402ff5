"""An installed package runs the main job away from the checkout."""

import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

pytestmark = pytest.mark.package

CHECKOUT = Path(__file__).parents[2]
CONFIG = """
datasets:
  rain: {files: "*.nc"}
tables:
  totals: {by: [station], columns: {total: sum(rain)}}
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def built_wheel(folder):
    """Built from the source archive, so that a file missing from either is noticed."""
    run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", folder, cwd=CHECKOUT)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", *folder.glob("*.tar.gz"), cwd=folder)
    return next(folder.glob("*.whl"))


def last_commit(_):
    return f"git+{CHECKOUT.resolve().as_uri()}"


def environment_sharing_our_dependencies(folder):
    """A .pth file lends it our packages. Our own .pth files are not followed, so it cannot see the checkout."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin"


@pytest.mark.parametrize("source", [built_wheel, last_commit])
def test_the_installed_package_runs_the_main_job(tmp_path, source, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs, work = environment_sharing_our_dependencies(tmp_path / "venv"), tmp_path / "work"
    work.mkdir()
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(programs / "python", "-m", "pip", "install", *options, source(tmp_path), cwd=work)
    location = run(programs / "python", "-c", "import cubetally; print(cubetally.__file__)", cwd=work)
    assert Path(location.strip()).is_relative_to(tmp_path / "venv")

    for day, rain in enumerate([[1.0, 2.0], [10.0, np.nan]]):
        file = xr.Dataset({"rain": (("day", "station"), [rain])}, {"day": [day], "station": [7, 8]})
        file.to_netcdf(work / f"{day}.nc")
    (work / "my.yaml").write_text(CONFIG)
    assert re.fullmatch(r"cubetally \d\S+\n", run(programs / "cubetally", "--version", cwd=work))
    reference = re.search(r"/\S+/README.md", run(programs / "cubetally", "init", "*.nc", cwd=work))
    assert Path(reference[0]).is_relative_to(tmp_path / "venv") and Path(reference[0]).exists()
    assert "dry run" in run(programs / "cubetally", "run", "my.yaml", "--profile", "slurm", "--dry-run", cwd=work)
    run(programs / "cubetally", "run", "my.yaml", "--cores", "2", cwd=work)
    assert "all is well" in run(programs / "cubetally", "verify", cwd=work)
    assert pd.read_csv(work / "results/tables/totals.csv").to_dict("list") == {"station": [7, 8], "total": [11, 2]}
