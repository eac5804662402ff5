"""Tables as they are stored, and as the source of other tables."""

from dataclasses import MISSING, fields, replace

import numpy as np
import pytest

from cubetally.cf.lookup import lookup
from cubetally.errors import UserError
from cubetally.system import checksummed
from cubetally.tables.as_dataset import as_dataset
from cubetally.tables.stored import load_table, save_table
from cubetally.tables.table import GridMetadata
from support.tables import column, key, stamp, table

SOURCE = table(
    key("month", [1, 2, None], "time.month"),
    key("valid", [stamp(2001), stamp(2002), stamp(2003)], kind="time", calendar="noleap"),
    key("latitude", [0.0, 0, 5], axis="lat", edges=[0.0, 5, 10]),
    key("file", ["a", "caf\udce9", "c"]),
    column("m", [1.5, None, 3], units="K"),
    column("big", [2**70, None, 1], dtype=object),
    area=np.array([1.0, 2, 3]),
)


def test_a_stored_table_comes_back_with_every_field(tmp_path):
    depth = key("depth", [1.0, 2, 3], units="m", is_float32=True)
    variable = replace(key("variable", ["a", "b", "b"]), level_units=("K", None))
    depth = replace(depth, bounds=np.ones((3, 2)))
    time = key("time", [stamp(2001)] * 3, kind="time")
    time = replace(time, meta=replace(time.meta, year_start=10, period="daily"))
    named = replace(SOURCE.columns[0], long_name="Mean", dtype="float32", interval_of="mean", level=0.9)
    bounds = GridMetadata("depth", "bounds", {"depth": depth.levels}, np.ones((3, 2)), {"positive": "down"})
    keys = (*SOURCE.keys, depth, time, variable)
    full = replace(SOURCE, keys=keys, columns=(*SOURCE.columns, named), grid_metadata=(bounds,))
    for alike in ([full], full.keys, full.columns, [each.meta for each in full.keys]):
        for field in fields(alike[0]):
            if field.name in ("rounding", "is_snapshot"):  # these describe a file's variable, and end with its reading
                continue
            is_set = field.default is MISSING or any(getattr(each, field.name) is not field.default for each in alike)
            assert is_set, f"Store `{field.name}` in tables/stored.py, and give it a value in this test."
    save_table(full, tmp_path / "t")
    assert repr(load_table(tmp_path / "t")) == repr(full)


@pytest.mark.parametrize("kept", [0, 10, 100, -20])
def test_a_cut_file_is_noticed(tmp_path, kept):
    path = tmp_path / "t"
    save_table(SOURCE, path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(checksummed.DamagedFile, match="is damaged"):
        load_table(path)


def test_a_flipped_bit_is_noticed_in_every_byte(tmp_path):
    path = tmp_path / "t"
    save_table(SOURCE, path)
    whole = path.read_bytes()
    for at, byte in enumerate(whole):
        path.write_bytes(whole[:at] + bytes([byte ^ 1 << at % 8]) + whole[at + 1 :])
        with pytest.raises(checksummed.DamagedFile):
            load_table(path)


def test_a_later_format_is_not_taken_for_damage(tmp_path):
    checksummed.save(tmp_path / "t", "cubetally table 99", {})
    with pytest.raises(checksummed.OtherFormat, match="another version"):
        load_table(tmp_path / "t")


def test_a_stored_table_names_no_python_module(tmp_path):
    save_table(SOURCE, tmp_path / "t")
    assert b"cubetally." not in (tmp_path / "t").read_bytes()


def test_keys_are_coordinates_and_columns_are_data():
    cube = as_dataset(SOURCE)
    assert cube.data_variables() == ["big", "m"]
    assert cube.find("m").meta.units == "K"
    assert cube.find("big").read((slice(0, 1),)).data.tolist() == [2**70]
    for name in ("month", "time.month"):
        np.testing.assert_array_equal(lookup(cube, name).read((slice(1, 3),)).floats(), [2, np.nan])
    assert lookup(cube, "time.year").read().data.tolist() == [2001, 2002, 2003]
    assert cube.find("lat").read().data.tolist() == [0, 0, 5]
    assert cube.measures["area"]("m").read().data.tolist() == [1, 2, 3]


@pytest.mark.parametrize("measure", ["area", "time"])
def test_weights_that_a_table_lacks(measure):
    with pytest.raises(UserError, match=r"table 't'.*`weights`"):
        as_dataset(table(column("m", [1]))).measures[measure]("m")
