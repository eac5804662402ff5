"""Tables as they are stored, and as the source of other tables."""

import numpy as np
import pytest

from cubetally.cf.lookup import lookup
from cubetally.errors import UserError
from cubetally.tables.as_dataset import as_dataset
from cubetally.tables.stored import load_table, save_table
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


def test_a_stored_table_comes_back(tmp_path):
    save_table(SOURCE, tmp_path / "t")
    assert repr(load_table(tmp_path / "t")) == repr(SOURCE)


@pytest.mark.parametrize("kept", [0, 10, 100, -20])
def test_a_cut_file_is_noticed(tmp_path, kept):
    path = tmp_path / "t"
    save_table(SOURCE, path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match="Delete it"):
        load_table(path)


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
