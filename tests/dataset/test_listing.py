import glob
import os
from pathlib import Path

import pytest

from cubetally.config.specs import DatasetSpec
from cubetally.dataset.files import list_files
from cubetally.errors import UserError


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*paths, content="CDF\x01\0\0\0\0"):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)


def write_store(path):
    write(f"{path}/.zgroup", f"{path}/arr/.zgroup", content='{"zarr_format": 2}')
    write(f"{path}/arr/inner.nc")


def paths(*files, output="results"):
    return [entry.path for entry in list_files(DatasetSpec("d", files), output)]


def labelled(*files, **keys):
    return {entry.path: entry.labels for entry in list_files(DatasetSpec("d", files, **keys), "results")}


@pytest.mark.parametrize(
    "pattern",
    [
        "*/*.nc",
        "data/**/*.nc",
        "**/b.nc",
        "./data/[ab].n?",
        "data/*/../a.nc",
        "data/.*.nc",
        "**/y/**/*.nc",
        "{}/d*/*.nc",
    ],
)
def test_patterns_match_as_glob_does(pattern, tmp_path):
    write("data/b.nc", "data/a.nc", "data/.h.nc", "data/x/b.nc", "data/x/y/c.nc", "data/.git/d.nc", "data/a.nc.md5")
    pattern = pattern.format(tmp_path)
    assert paths(pattern) == sorted(glob.glob(pattern, recursive=True))


@pytest.mark.parametrize("pattern", ["data", "data/", "data/**", "data/**/*", "data/*"])
def test_a_folder_gives_its_data_files_and_whole_stores(pattern):
    write("data/2001/wrfout_d01", "data/a.nc", "data/._a.nc", "data/lost+found/b.nc")
    write("data/2001/login.nc", content="<html>")
    write_store("data/2001/store")
    assert paths(pattern) == ["data/2001/login.nc", "data/2001/store", "data/2001/wrfout_d01", "data/a.nc"]


def test_other_files_are_inputs_only_where_the_pattern_asks_for_them():
    write("data/a.nc")
    write("data/README.txt", "data/b.dat", content="words")
    assert (paths("data"), paths("data/*")) == (["data/a.nc"], ["data/a.nc", "data/b.dat"])
    assert paths("data/*.dat", "data/README.txt") == ["data/README.txt", "data/b.dat"]


def test_a_damaged_file_without_a_suffix_is_known_by_its_series():
    write("data/wrfout_01")
    write("data/wrfout_02", "data/namelist", content="")
    assert paths("data") == ["data/wrfout_01", "data/wrfout_02"]


def test_a_final_slash_matches_only_folders():
    write("data/a.nc")
    write_store("data/b.zarr")
    assert paths("data/*/") == paths("data/b.zarr/") == ["data/b.zarr"]


def test_a_store_without_metadata_is_still_an_input():
    write("data/a.nc")
    write("data/half.zarr/v/0.0", content="chunk")
    assert paths("data") == ["data/a.nc", "data/half.zarr"]


def test_odd_names_are_taken_literally(monkeypatch):
    monkeypatch.setenv("X", "expanded")
    write("run [1]/a.nc", "run 1/a.nc", "$X {é}.nc")
    assert paths("run [1]/*.nc", "$X {é}.nc") == ["$X {é}.nc", "run [1]/a.nc"]


def test_home_and_environment_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DATA", "data")
    write("a.nc", "data/b.nc")
    assert paths("~/*.nc", "${DATA}/*.nc") == [f"{tmp_path}/a.nc", "data/b.nc"]


def test_a_file_counts_once_however_it_is_reached(tmp_path):
    write("data/v1/a.nc")
    os.symlink("v1", "data/latest")
    os.symlink("v1/a.nc", "data/link.nc")
    os.symlink("..", "data/v1/loop")
    assert len(paths("data", "data/**/*.nc", "./data/v1/a.nc", f"{tmp_path}/data/v1/../v1/a.nc")) == 1


def test_links_with_different_labels_both_count():
    write("objects/zeros")
    os.symlink("objects/zeros", "rain_1.nc")
    os.symlink("objects/zeros", "rain_2.nc")
    assert labelled("*.nc", labels="rain_{day:int}.nc") == {"rain_1.nc": {"day": 1}, "rain_2.nc": {"day": 2}}


def test_broken_links_are_kept_to_be_reported():
    write("data/a.nc")
    os.symlink("nowhere", "data/b.nc")
    os.symlink("c.nc", "data/c.nc")
    assert paths("data") == paths("data/*.nc") == ["data/a.nc", "data/b.nc", "data/c.nc"]


@pytest.mark.parametrize("pattern", [".", "./**/*.nc", "./*"])
def test_nothing_under_the_output_is_listed(pattern):
    write("a.nc", "results/tables/t.nc", "results2/b.nc")
    write_store("results/zarr/a.zarr")
    os.symlink("results/tables", "shortcut")
    assert paths(pattern) == ["./a.nc", "./results2/b.nc"]


@pytest.mark.parametrize(
    "pattern, said",
    [
        ("daat/*.nc", "Did you mean 'data'"),
        ("data/*.nc4", "holds: a.nc"),
        ("data/{a,b}.nc", "list several"),
        ("notes", "no netCDF files"),
        ("$NO_SUCH_VARIABLE/*.nc", "is not set"),
        ("ftp://host/*.nc", "must begin with one of s3://"),
        ("results/*.nc", "output folder"),
    ],
)
def test_each_pattern_must_match(pattern, said):
    write("data/a.nc", "results/t.nc")
    write("notes/a.txt", content="words")
    with pytest.raises(UserError, match=f"datasets.d.files: .*{said}") as caught:
        paths("data", pattern)
    assert pattern in str(caught.value)


def test_a_closed_folder_stops_the_search(monkeypatch):
    def scandir(path, opened=os.scandir):
        if path == "data/closed":
            raise PermissionError(13, "Permission denied")
        return opened(path)

    write("data/a.nc", "data/closed/b.nc")
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(UserError, match="'data/closed': Permission denied"):
        paths("data/**/*.nc")


def test_labels_may_reach_above_the_working_directory(monkeypatch):
    write("ctl/a.nc")
    monkeypatch.chdir("ctl")
    assert labelled("*.nc", labels="{run}/*.nc") == {"a.nc": {"run": "ctl"}}


def test_every_file_must_fit_the_labels():
    write("tas_a.nc", "pr_a.nc")
    with pytest.raises(UserError, match=r"datasets.d.labels: .*1 of the files: pr_a.nc"):
        labelled("*.nc", labels="tas_{model}.nc")


def test_a_sheet_with_patterns_an_absent_file_and_further_labels():
    write("data/a1.nc", "data/a2.nc", "data/b3.nc")
    write("s.csv", content="File,SITE,Depth\ndata/a*.nc,x,5\ndata\\b3.nc,y,10\ndata/b3.nc,y,10\ndata/c4.nc,z,0")
    assert labelled(sheet="s.csv", labels="?{n:int}.nc", capitalised=("Site",)) == {
        "data/a1.nc": {"Site": "x", "depth": 5, "n": 1},
        "data/a2.nc": {"Site": "x", "depth": 5, "n": 2},
        "data/b3.nc": {"Site": "y", "depth": 10, "n": 3},
        "data/c4.nc": {"Site": "z", "depth": 0, "n": 4},
    }


def test_a_sheets_paths_start_at_the_working_directory_or_else_beside_it():
    write("data/a.nc")
    write("data/s.csv", content="file\na.nc")
    assert list(labelled(sheet="data/s.csv")) == ["data/a.nc"]
    write("a.nc")
    assert list(labelled(sheet="data/s.csv")) == ["a.nc"]


@pytest.mark.parametrize(
    "rows, said",
    [
        ("a.nc,x\n./a.nc,y", "lines 2 and 3"),
        ("a.nc,x\n,y", "line 3: this row has no file"),
        ("a.nc,x\nb*.nc,y", "line 3: no file matches"),
        ("b.nc,x", "line 2: no file matches"),
    ],
)
def test_mistakes_in_a_sheet(rows, said):
    write("a.nc")
    write("s.csv", content=f"file,site\n{rows}")
    with pytest.raises(UserError, match=f"datasets.d.sheet: s.csv.*{said}"):
        labelled(sheet="s.csv")
