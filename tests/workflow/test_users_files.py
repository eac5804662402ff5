"""A run replaces and removes only what it wrote."""

import random
import shutil
from pathlib import Path

import pytest

from cubetally.cli.main import main
from cubetally.errors import UserError
from cubetally.pipeline import ownership
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.atomic import write_bytes
from support.damage import damage
from support.workspace import one_table

SUM = {"columns": {"s": "sum(v)"}, "formats": ["csv", "parquet", "zarr"]}


@pytest.fixture
def archive(workspace):
    workspace.netcdf("a.nc", v=("x", [1.0, 2]))
    return workspace


def plant(workspace, name, text="mine"):
    path = workspace.results / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def change_input(workspace):
    workspace.netcdf("a.nc", v=("x", [1.0, 2, 4]))


@pytest.mark.parametrize("name", ["files.csv", "provenance.json", "tables/t.csv", "tables/t.zarr/.zgroup", "tables"])
def test_a_file_in_the_way_stops_the_run_before_any_work(archive, name):
    path = plant(archive, name)
    assert f"results/{name.removesuffix('/.zgroup')}: cubetally" in archive.refusal(one_table(SUM))
    assert path.read_text() == "mine"
    assert not (archive.results / "zarr").exists()


def test_snakemake_is_kept_from_deleting_logs_figures_and_the_report(archive):
    mine = [plant(archive, name) for name in ("logs/report.log", "figures/t.png", "report.html")]
    console = archive.stops(one_table(SUM), "--cores", "1")
    assert all(f"{path.relative_to(archive.folder)}: cubetally did not write it" in console for path in mine)
    assert {path.read_text() for path in mine} == {"mine"}
    assert not (archive.results / "zarr").exists()
    assert not list(archive.folder.glob(".snakemake/locks/*"))


def test_of_other_formats_only_our_own_files_go(archive, capsys):
    mine = plant(archive, "tables/t.nc")
    archive.tally(one_table(SUM))
    edited = plant(archive, "tables/t.csv", "s\n4\n")
    archive.tally(one_table(SUM | {"formats": ["parquet"]}))
    assert sorted(path.name for path in mine.parent.iterdir()) == ["t.csv", "t.nc", "t.parquet"]
    assert (mine.read_text(), edited.read_text()) == ("mine", "s\n4\n")
    assert archive.warnings()[0].startswith("results/tables/t.csv: left by an earlier config")


@pytest.mark.parametrize("store", ["tables/t.zarr", "zarr/d/*.zarr"])
def test_notes_in_a_store_of_ours(archive, store):
    archive.tally(one_table(SUM))
    notes = plant(archive, next(archive.results.glob(store)) / "notes.txt")
    change_input(archive)
    assert "it holds notes.txt" in archive.refusal(one_table(SUM))
    notes.unlink()
    assert archive.ask(SUM).s.tolist() == [7]


@pytest.mark.parametrize("name", ["tables/t.csv", "files.csv", "tables/t.zarr/.zattrs", "zarr/d/*/v/zarr.json"])
def test_an_edit_is_kept_with_a_warning(archive, capsys, name):
    archive.tally(one_table(SUM))
    path = next(archive.results.glob(name))
    path.write_text(edited := path.read_text() + "\n\n")
    change_input(archive)
    assert archive.ask(SUM).s.tolist() == [7]
    assert [copy.read_text() for copy in archive.results.glob(f"edited/*/{name}")] == [edited]
    assert "It is kept as results/edited/" in capsys.readouterr().out


def test_another_file_in_the_place_of_ours_is_the_users(archive):
    archive.tally(one_table(SUM))
    plant(archive, "tables/t.csv", "name,address\n")
    assert "t.csv: cubetally did not write it" in archive.refusal(one_table(SUM))


def test_a_table_that_the_run_reads_is_not_replaced(archive):
    archive.netcdf("a.nc", x=("x", [1, 2]), v=("x", [1.0, 2]))
    archive.tally(one_table({"by": ["x"], **SUM}))
    attach = {"s": {"file": "results/tables/t.csv", "match": "x"}}
    assert "t.csv: the run reads it" in archive.refusal(one_table({"columns": {"m": "sum(s)"}}, attach=attach))


def test_outputs_are_known_without_the_cache(archive):
    archive.tally(one_table(SUM))
    shutil.rmtree(archive.results / ".cubetally")
    change_input(archive)
    assert archive.ask(SUM).s.tolist() == [7]
    assert not list(archive.results.glob("edited/*/tables"))


def test_a_kill_between_the_record_and_the_rename_leaves_the_old_file_ours(tmp_path, monkeypatch):
    paths, rename = OutputPaths(tmp_path), Path.replace

    def killed(draft, path):
        if path == paths.report:
            raise KeyboardInterrupt
        return rename(draft, path)

    with ownership.guarded(paths):
        write_bytes(paths.report, b"first")
        monkeypatch.setattr(Path, "replace", killed)
        for content in (b"second", b"third"):
            with pytest.raises(KeyboardInterrupt):
                write_bytes(paths.report, content)
    assert ownership.owner(paths, paths.report) is ownership.Owner.CUBETALLY


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    paths = OutputPaths(tmp_path)
    paths.report.write_text("mine")
    with ownership.guarded(paths), pytest.raises(UserError, match="did not write"):
        write_bytes(paths.report, b"ours")
    assert paths.report.read_text() == "mine"


def test_tables_of_an_earlier_config_are_named(archive):
    archive.tally(one_table(SUM) | {"tables": {"old": {"formats": ["csv"]}}})
    plant(archive, "tables/mine.csv")
    archive.tally(one_table(SUM))
    assert [text.partition(":")[0] for text in archive.warnings()] == ["results/tables/old.csv"]


def test_inputs_under_the_output_are_named_but_not_our_own_stores(archive):
    for _ in range(2):
        archive.ask(SUM, files=".")
        assert archive.warnings() == []
    shutil.copy(archive.folder / "data/a.nc", archive.results / "b.nc")
    assert archive.ask(SUM, files=".").s.tolist() == [3]
    assert "also matches ./results/b.nc, but" in archive.warnings()[0]


def test_notes_in_a_store_that_proves_damaged_or_is_no_longer_used(archive):
    archive.tally(one_table(SUM))
    store = archive.results / archive.files().store[0]
    notes = plant(archive, store / "notes.txt")
    damage(next(store.glob("v/c*")), random.Random(1))
    assert "it holds notes.txt" in archive.refusal(one_table({"columns": {"m": "max(v)"}}))
    archive.tally(one_table(SUM, convert=False))
    assert main(["clean", str(archive.results)]) == 0
    assert notes.read_text() == "mine"
