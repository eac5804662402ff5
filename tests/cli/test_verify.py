"""`verify` names what is missing, altered or stale."""

import os
import shutil

import pytest

from support.workspace import one_table

CONFIG = one_table({"columns": {"total": "sum(x)"}})


@pytest.fixture
def store(workspace):
    """That of a.nc, after a run over it and a Zarr input."""
    workspace.netcdf("a.nc", x=("cell", [1.0, 2, 3]))
    workspace.zarr("b.zarr", x=("cell", [4.0, 5]))
    workspace.tally(CONFIG)
    return workspace.results / workspace.files()["store"][0]


def problems(cubetally):
    said = cubetally("verify", "results")
    assert said.status == 1, said
    return said.out


def largest_chunk(store):
    chunks = (path for path in (store / "x").rglob("*") if path.is_file() and path.suffix != ".json")
    return max(chunks, key=lambda path: path.stat().st_size)


def test_an_untouched_output_passes_from_any_folder(workspace, cubetally, store):
    os.utime(workspace.folder / "data/a.nc")  # its content is the same
    assert cubetally("verify") == (0, "Checked 1 store, 1 unconverted input, 1 table: all is well.\n", "")
    workspace.folder = workspace.folder / "data"
    assert cubetally("verify", "../results", "--cores", "1").status == 0


def test_a_flipped_bit_in_a_store_is_found_though_size_and_time_are_kept(cubetally, store):
    chunk = largest_chunk(store)
    content, status = chunk.read_bytes(), chunk.stat()
    chunk.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(chunk, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "(from data/a.nc): altered" in problems(cubetally)


def test_the_remedy_mends_a_missing_store_and_table(workspace, cubetally, store):
    shutil.rmtree(store)
    (workspace.results / "tables/t.csv").unlink()
    said = problems(cubetally)
    assert "(from data/a.nc): missing" in said
    assert "results/tables/t.csv: missing" in said
    workspace.tally(CONFIG)
    assert cubetally("verify").status == 0


def test_changed_inputs_are_stale(workspace, cubetally, store):
    workspace.netcdf("a.nc", x=("cell", [1.0, 2, 4]))
    workspace.zarr("b.zarr", x=("cell", [4.0, 6]))
    said = problems(cubetally)
    assert "(from data/a.nc): stale" in said
    assert "data/b.zarr: stale" in said


def test_inputs_that_are_gone_are_missing(workspace, cubetally, store):
    shutil.rmtree(workspace.folder / "data")
    assert problems(cubetally).count(": missing: ") == 2


@pytest.mark.parametrize("name", ["tables/t.csv", "tables/t.parquet", "provenance.json"])
def test_an_edited_result_is_altered(workspace, cubetally, store, name):
    with (workspace.results / name).open("a") as file:
        file.write("0")
    assert f"results/{name}: altered" in problems(cubetally)


def test_a_skipped_file_is_no_problem(workspace, cubetally):
    workspace.netcdf("a.nc", x=("cell", [1.0])).with_name("b.nc").touch()
    workspace.ask({}, on_bad_file="skip")
    assert cubetally("verify").status == 0


def test_tables_are_stale_once_only_the_stores_were_brought_up_to_date(workspace, cubetally, store):
    workspace.netcdf("a.nc", x=("cell", [7.0]))
    workspace.run(CONFIG, "zarr", "--cores", "1")
    assert "results/tables: stale" in problems(cubetally)
