"""CSV, Parquet and data frames."""

import csv
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.tables import arrow, csv_file
from cubetally.tables.arrow import to_frame
from cubetally.tables.stored import save_table
from cubetally.tables.writing import write_table
from support.tables import column, key, stamp, table

MIXED = table(
    key("time", [stamp(2001, 2, 30), stamp(2001, 3, 1, 3600), None], kind="time", calendar="360_day"),
    key("season", ["MAM", "DJF", None], "time.season", levels=["DJF", "MAM"]),
    key("level", [850, None, 500], units="hPa"),
    column("m", [0.1 + 0.2, None, -1e-300], "mean(tas)", "K"),
    column("n", [2**53 + 1, None, -3], "sum(v)", dtype="i8"),
    column("big", [2**70 + 1, -1, None], "sum(w)", dtype=object),
)


def written(source, folder, *formats):
    write_table(source, folder, formats or ("csv", "parquet"))
    return folder / "t.csv", folder / "t.parquet"


def csv_rows(source, folder):
    with written(source, folder, "csv")[0].open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_text(tmp_path):
    assert written(MIXED, tmp_path)[0].read_bytes() == (
        b"time,season,level,m,n,big\n"
        b"2001-02-30T00:00:00,MAM,850,0.30000000000000004,9007199254740993,1180591620717411303425\n"
        b"2001-03-01T01:00:00,DJF,,,,-1\n"
        b",,500,-1e-300,-3,\n"
    )


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_csv_floats_round_trip(tmp_path_factory, numbers):
    rows = csv_rows(table(column("m", numbers)), tmp_path_factory.mktemp("t"))
    assert [float(text).hex() for (text,) in rows[1:]] == [number.hex() for number in numbers]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\tx", "\r=1", " =1", '=A("b,c")', "-1\n=2"])
def test_formulas_gain_an_apostrophe(tmp_path, text):
    rows = csv_rows(table(key("k", [text, "plain"]), column(text, [-1.5, 2])), tmp_path)
    assert rows == [["k", f"'{text}"], [f"'{text}", "-1.5"], ["plain", "2.0"]]


@pytest.mark.parametrize("text", ["a=b", "-5", "-1.5e3", 'say "no", twice', "two\nlines", "é", "NA", ""])
def test_other_text_is_kept(tmp_path, text):
    assert csv_rows(table(key("k", [text]), column("m", [1])), tmp_path)[1] == [text, "1.0"]


def test_infinities_beside_gaps(tmp_path):
    values = [-math.inf, None, 2.0, math.inf]
    source = table(key("k", values), column("m", values))
    assert written(source, tmp_path)[0].read_text() == "k,m\n-inf,-inf\n,\n2.0,2.0\ninf,inf\n"


def test_a_semicolon_cannot_start_a_cell(tmp_path):
    assert written(table(key("k", ["a;=1"]), column("m", [1])), tmp_path)[0].read_text() == 'k,m\n"a;=1",1.0\n'


def test_a_lone_missing_value_keeps_its_row(tmp_path):
    assert pd.read_csv(written(table(column("m", [None])), tmp_path)[0]).m.isna().tolist() == [True]


def test_a_file_name_that_is_not_utf8(tmp_path):
    paths = written(table(key("file", ["caf\udce9.nc"]), column("m", [1])), tmp_path)
    assert pd.read_csv(paths[0]).file[0] == pd.read_parquet(paths[1]).file[0] == "caf\\xe9.nc"


def test_parquet_values_types_and_metadata(tmp_path):
    read = pq.read_table(written(MIXED, tmp_path)[1])
    assert read.to_pydict() == {
        "time": ["2001-02-30T00:00:00", "2001-03-01T01:00:00", None],
        "season": ["MAM", "DJF", None],
        "level": [850, None, 500],
        "m": [0.1 + 0.2, None, -1e-300],
        "n": [2**53 + 1, None, -3],
        "big": [2**70 + 1, -1, None],
    }
    assert list(map(str, read.schema.types)) == ["string", "string", "int64", "double", "int64", "decimal128(38, 0)"]
    assert read.schema.field("m").metadata == {b"expression": b"mean(tas)", b"units": b"K"}
    assert read.schema.field("n").metadata == {b"expression": b"sum(v)"}
    assert read.schema.field("level").metadata[b"units"] == b"hPa"
    assert read.schema.metadata[b"cubetally_format"] == b"1"


def test_pandas_keeps_integers_with_gaps_exact(tmp_path):
    frame = pd.read_parquet(written(MIXED, tmp_path)[1])
    assert str(frame.n.dtype) == "Int64"
    assert int(frame.n[0]) == 2**53 + 1
    pd.testing.assert_frame_equal(to_frame(MIXED), frame)


@pytest.mark.parametrize(
    ("number", "dtype", "stored"),
    [
        (5, object, "int64"),
        (5, "u8", "int64"),
        (2**64 - 1, "u8", "uint64"),
        (-(10**38), object, "decimal256(76, 0)"),
        (10**80 + 1, object, "string"),
    ],
)
def test_integers_of_any_size_are_exact(tmp_path, number, dtype, stored):
    text, parquet = written(table(column("s", [number], dtype=dtype)), tmp_path)
    read = pq.read_table(parquet)["s"]
    assert (int(read[0].as_py()), str(read.type), text.read_text()) == (number, stored, f"s\n{number}\n")


def test_float32_keys_read_as_typed(tmp_path):
    levels = [float(np.float32(10.1)), 20.123456789012]  # the second from a float64 file
    text, parquet = written(
        table(key("lat", levels, is_float32=True), key("wide", levels), column("m", [1, 2])), tmp_path
    )
    assert text.read_text().splitlines()[1] == "10.1,10.100000381469727,1.0"
    assert pd.read_parquet(parquet).lat.tolist() == [10.1, 20.123456789012]


def test_batches_do_not_change_the_content(tmp_path, monkeypatch):
    whole = written(MIXED, tmp_path / "whole")
    monkeypatch.setattr(arrow, "FEW_LEVELS", 1)
    monkeypatch.setattr(csv_file, "LINES_AT_ONCE", 1)
    monkeypatch.setattr(arrow, "GROUP_ROWS", 1)
    parts = written(MIXED, tmp_path / "parts")
    assert parts[0].read_bytes() == whole[0].read_bytes()
    assert pq.ParquetFile(parts[1]).num_row_groups == 3
    assert pq.read_table(parts[1]).equals(pq.read_table(whole[1]))


def test_a_key_that_is_always_empty(tmp_path):
    text, parquet = written(table(key("level", [None]), column("m", [math.inf])), tmp_path)
    assert text.read_text() == "level,m\n,inf\n"
    assert pq.read_table(parquet).to_pydict() == {"level": [None], "m": [math.inf]}


def test_no_rows(tmp_path):
    empty = table(key("k", np.array([], "U1")), column("m", []))
    text, parquet = written(empty, tmp_path)
    assert text.read_text() == "k,m\n"
    assert pd.read_parquet(parquet).shape == to_frame(empty).shape == (0, 2)


def test_formats_that_are_no_longer_wanted_go(tmp_path):
    write_table(table(column("m", [1]), name="t.v2"), tmp_path, ["csv"])
    written(MIXED, tmp_path, "csv", "zarr")
    written(MIXED, tmp_path, "parquet")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.parquet", "t.v2.csv"]


def test_jobs_do_not_import_pandas(tmp_path):
    save_table(table(key("k", ["=a", "b", None]), *MIXED.keys, *MIXED.columns), tmp_path / "t")
    script = (
        "import sys; from pathlib import Path; from cubetally.tables import stored, writing;"
        "writing.write_table(stored.load_table('t'), Path('.'), ['csv', 'parquet']);"
        "print(sorted({'pandas', 'pyarrow', 'xarray'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "['pyarrow']\n"
