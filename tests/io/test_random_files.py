"""Random netCDF files, read and converted, against netCDF4-python and zarr-python."""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from cubetally.io import arrays
from cubetally.io.netcdf import netcdf4, netcdf4_small
from cubetally.io.opening import open_source
from cubetally.io.zarr.verification import verify_store
from support.stored import assert_attributes, assert_reads, assert_same, converted, pick, read_raw, write_random_netcdf

seeds = st.integers(0, 2**32)


def assert_holds(path, variables, groups, random):
    with open_source(path) as source:
        assert (source.arrays.keys(), source.group_attrs.keys()) == (variables.keys(), groups.keys())
        assert not source.unreadable
        for name, attrs in groups.items():
            assert_attributes(source.group_attrs[name], attrs)
        for name, (dims, attrs, values) in variables.items():
            array = source.arrays[name]
            assert (array.path, array.dims, array.from_netcdf, array.fill_marker) == (name, dims, True, None)
            assert_attributes(array.attrs, attrs)
            assert_reads(array, values, random)


@given(seeds)
def test_the_direct_readers_equal_the_library(seed):
    random = np.random.default_rng(seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(netcdf4, "DIRECT_BYTES", 0),
        patch.object(netcdf4_small, "MOST_BYTES", 0),
        patch.object(arrays, "LONGEST_READ", pick(random, [64, 2**20])),
    ):
        write_random_netcdf(path := Path(folder, "a.nc"), random)
        assert_holds(path, *read_raw(path), random)


@pytest.mark.filterwarnings("ignore:The data type")
@given(seeds)
def test_a_store_equals_its_source(seed):
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        write_random_netcdf(path := Path(folder, "a.nc"), random)
        variables, groups = read_raw(path)
        chunks = {dim: int(random.integers(3, 16)) for dim in "txyz" if random.random() < 0.5}
        store = converted(path, pick(random, [2, 3]), chunks, threads=pick(random, [1, 2]))

        assert_holds(store, variables, groups, random)
        root = zarr.open_consolidated(store, mode="r")
        for name, (_, _, values) in variables.items():
            assert_same(np.asarray(root[name][...], root[name].dtype), values)
        for document in (*store.rglob("*.json"), *store.rglob(".z*")):
            json.loads(document.read_text(), parse_constant=pytest.fail)
        assert verify_store(store, path) == []


@given(seeds)
def test_small_arrays_are_stored_as_any_others(seed):
    def files(store):
        return {path.relative_to(store): path.read_bytes() for path in store.rglob("*") if path.is_file()}

    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        write_random_netcdf(path := Path(folder, "a.nc"), random)
        version = pick(random, [2, 3])
        with patch("cubetally.io.zarr.conversion._is_small", return_value=False):
            expected = files(converted(path, version))
        assert all(files(converted(path, version, name=name)) == expected for name in ("a.zarr", "again.zarr"))
