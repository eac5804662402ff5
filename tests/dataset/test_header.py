import numpy as np

from cubetally.dataset.header import header_of
from cubetally.dataset.header_codec import dump_headers, load_headers
from support.datasets import dataset_of, values_of
from support.pooling import lats, lons, times
from support.workspace import LATITUDE


def test_a_skeleton_has_the_coordinates_and_measures_of_its_file():
    ds = dataset_of(time=times(1), lat=lats(0, 1), lon=lons(2, 3), v=("time lat lon", np.ones((1, 2, 2), "f4")))
    (header,) = load_headers(dump_headers([header_of(ds)]))
    skeleton = header.skeleton("a.nc")
    assert [values_of(skeleton, name) for name in ("time", "lon")] == [["2001-01-02T00:00:00"], [2, 3]]
    assert skeleton.variables["v"].shape == (1, 2, 2)
    assert skeleton.measures["area"]("v").dims == ds.measures["area"]("v").dims


def test_headers_of_swaths_stay_small():
    def swath(k):
        north = ("time x", np.linspace(k, k + 1, 200_000).reshape(2000, 100), LATITUDE)
        return header_of(dataset_of(time=times(*(k + np.arange(2000) / 2000)), lat=north, v=("time x", north[1])))

    packed = dump_headers([swath(k) for k in range(10)])
    assert len(packed) < 10 * 400
    north = load_headers(packed)[3].coordinates["lat"]
    assert (north.low, north.high) == (3, 4)
