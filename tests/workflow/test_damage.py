"""A flipped bit is found by `verify`, and never reaches a table."""

import random
import shutil

import pytest

import cubetally
from cubetally.cli.main import main
from support.damage import damage
from support.workspace import one_table

VALUES = [1.5, 2.5, 4.0]
BY_X = {"by": ["x"], "columns": {"m": "mean(v)"}}


@pytest.fixture
def finished(workspace):
    workspace.netcdf("a.nc", x=("x", [1, 2, 3]), v=("x", VALUES, {"scale_factor": 1.0}))
    workspace.tally(one_table(BY_X))
    return workspace


@pytest.mark.parametrize(
    "kind",
    [
        *(f"zarr/d/*/{name}" for name in ("v/c*", "v/zarr.json", ".cubetally.json")),
        *(f".cubetally/{name}" for name in ("results/t.table", "results/t.json", "partials/*", "headers/d", "jobs/a*")),
        "tables/t.csv",
        "files.csv",
    ],
)
def test_damage_is_found_and_mended(finished, capsys, kind):
    damage(min(finished.results.glob(kind)), random.Random(kind))
    assert main(["verify", str(finished.results), "--cores=1"]) == 1
    assert "altered" in capsys.readouterr().out
    config = one_table(BY_X)
    config["tables"] |= {"over": {"from": "t", "columns": {"s": "sum(m)"}}, "new": {"columns": {"s": "sum(v)"}}}
    finished.tally(config)
    assert finished.table().m.tolist() == VALUES
    assert finished.table("over").s.tolist() == finished.table("new").s.tolist() == [8]


def test_a_damaged_parquet_file_is_not_what_open_table_gives(finished):
    path = finished.results / "tables/t.parquet"
    finished.table().assign(m=0.0).to_parquet(path)
    assert cubetally.open_table(finished.results, "t").m.tolist() == VALUES


def test_a_damaged_catalog_is_refused_until_the_next_run(finished):
    catalog = finished.results / ".cubetally/catalog.json"
    catalog.write_bytes(catalog.read_bytes().replace(b'"valid_range": "apply"', b'"valid_range": "ignore"'))
    with pytest.raises(cubetally.UserError, match="damaged"):
        cubetally.open_dataset(finished.results, "d")
    finished.tally(one_table(BY_X))
    assert cubetally.open_dataset(finished.results, "d").v.values.tolist() == VALUES


def test_a_damaged_manifest_of_a_finished_job_does_not_stop_later_runs(workspace):
    workspace.netcdf("a.nc", v=("x", [1.0, 2.0]), x=("x", [1, 2]))
    config = one_table({"columns": {"s": "sum(v)"}})
    workspace.tally(config)
    damage(min(workspace.results.glob(".cubetally/jobs/convert-*")), random.Random(0), truncate=True)
    workspace.run(config, "tables", "--cores", "1")
    assert workspace.table().s.tolist() == [3]


def test_a_grid_is_described_by_its_source_if_the_store_is_damaged(workspace):
    workspace.netcdf("a.nc", v=("x", [1.0, 2.0]), x=("x", [1, 2], {"long_name": "station"}))
    config = one_table({"by": ["x"], "columns": {"s": "sum(v)"}, "formats": ["parquet", "netcdf"]})
    workspace.tally(config)
    written = (workspace.results / "tables/t.nc").read_bytes()
    damage(min(workspace.results.glob("zarr/d/*/x/zarr.json")), random.Random(0))
    shutil.rmtree(workspace.results / ".cubetally/results")
    workspace.tally(config)
    assert (workspace.results / "tables/t.nc").read_bytes() == written
