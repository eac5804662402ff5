"""Random stored arrays and netCDF files, and checks of what a reader makes of them."""

import netCDF4
import numpy as np

from cubetally.config.specs import StoreOptions
from cubetally.io.zarr.conversion import convert

CLASSIC_TYPES = ["i1", "i2", "i4", "f4", "f8", "S1"]
WIDER_TYPES = [*CLASSIC_TYPES, "u1", "u2", "u4", "i8", "u8"]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def random_values(random, shape, dtype):
    """Any bits, NaNs included; a few values; or one value with a patch of others."""
    if dtype is str:
        words = np.array(["", "a", "Zürich", "two words", "日本"], object)
        return np.array(words[random.integers(5, size=shape)], object)
    dtype = np.dtype(dtype)
    size = int(np.prod(shape))
    values = np.frombuffer(random.bytes(size * dtype.itemsize), dtype).copy()
    kind = random.integers(3)
    if kind == 1:
        values = random.integers(3, size=size).astype(dtype)
    elif kind == 2:
        values[: random.integers(size + 1)] = values[:1]
    return values.reshape(shape)


def random_box(random, shape):
    return tuple(slice(*sorted(random.integers(size + 1, size=2).tolist())) for size in shape)


def assert_same(found, expected):
    """Bit for bit, but for the byte order."""
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    if expected.dtype.kind in "OUT":
        assert found.tolist() == expected.tolist()
    else:
        assert found.dtype == expected.dtype.newbyteorder("=")
        assert found.tobytes() == expected.astype(found.dtype).tobytes()


def assert_attributes(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert type(found[name]) is type(value), name
        assert np.asarray(found[name]).dtype == np.asarray(value).dtype, name
        np.testing.assert_array_equal(found[name], value)


def assert_reads(array, expected, random):
    """Whole, in boxes and chunk by chunk."""
    assert_same(array.read(), expected)
    for _ in range(3):
        box = random_box(random, array.shape)
        part = array.read(box)
        assert part.flags.c_contiguous
        assert_same(part, expected[(*box, ...)])
    buffer = np.empty(array.chunks, array.dtype)
    for index in list(np.ndindex(*(-(-n // step) for n, step in zip(array.shape, array.chunks, strict=True))))[-30:]:
        part = expected[(*(slice(at * n, (at + 1) * n) for at, n in zip(index, array.chunks, strict=True)), ...)]
        chunk = array.read_chunk(index, buffer)
        assert_same(chunk if chunk.ndim else np.broadcast_to(chunk, part.shape), part)


def write_random_netcdf(path, random):
    format = pick(random, ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", *["NETCDF4"] * 4])
    types = WIDER_TYPES if format in ("NETCDF4", "NETCDF3_64BIT_DATA") else CLASSIC_TYPES
    with netCDF4.Dataset(path, "w", format=format) as file:
        groups = [file]
        if format == "NETCDF4":
            groups += [file.createGroup(name) for name in ["a", "a/b", "é"][: random.integers(4)]]
        sizes = {"t": int(random.integers(6)), **{dim: int(random.integers(1, 14)) for dim in "xyz"}}
        for dim, size in sizes.items():
            file.createDimension(dim, None if dim == "t" else size)
        for group in groups:
            group.setncatts(_random_attributes(random, types, format))
            for name in ["v", "x", "a name"][: random.integers(4)]:
                _add_variable(group, name, sizes, types, random)


def _random_attributes(random, types, format):
    attrs = {
        f"a{number}": random_values(random, (pick(random, [1, 1, 3]),), pick(random, [t for t in types if t != "S1"]))
        for number in range(random.integers(3))
    }
    others = {"title": 'é "\n', "empty": "", "spelt": "NaN", "gap": np.float32("nan"), "ends": [-np.inf, 0.1, np.inf]}
    if format == "NETCDF4":
        others["names"] = ["one", "two"]
    return attrs | {name: value for name, value in others.items() if random.random() < 0.3}


def _add_variable(group, name, sizes, types, random):
    dims = ["t"] * random.integers(2) + random.permutation(list("xyz"))[: random.integers(4)].tolist()
    is_hdf5 = group.data_model == "NETCDF4"
    dtype = str if is_hdf5 and random.random() < 0.15 else pick(random, types)
    options = {}
    if dtype is not str and random.random() < 0.5:
        options["fill_value"] = random_values(random, (), dtype)[()] if dtype != "S1" else b"?"
    if is_hdf5 and dims and dtype is not str and random.random() < 0.8:
        options |= {
            "chunksizes": [int(random.integers(1, max(sizes[dim], 1) + 1)) for dim in dims],
            "compression": pick(random, [None, "zlib", "zlib", "zstd" if group.has_zstd_filter() else None]),
            "shuffle": random.random() < 0.7,
            "fletcher32": random.random() < 0.15,
        }
    if is_hdf5 and dtype not in (str, "S1", "i1", "u1") and random.random() < 0.3:
        dtype, options["endian"] = f">{dtype}", "big"
    variable = group.createVariable(name, dtype, dims, **options)
    variable.set_auto_maskandscale(False)
    variable.setncatts(_random_attributes(random, types, group.data_model))
    shape = [sizes[dim] for dim in dims]
    box = random_box(random, shape) if random.random() < 0.3 else tuple(map(slice, [0] * len(shape), shape))
    if (values := random_values(random, [span.stop - span.start for span in box], dtype)).size:
        variable[box or ...] = values if dims or dtype is not str else values[()]


def read_raw(path):
    """({path: (dims, attributes, values)}, {group: attributes}), as netCDF4-python reads them."""
    variables, groups = {}, {}

    def visit(group):
        groups[group.path.strip("/")] = group.__dict__
        for name, variable in group.variables.items():
            values = np.asarray(variable[...], object if variable.dtype is str else None)
            variables[f"{group.path}/{name}".strip("/")] = (variable.dimensions, variable.__dict__, values)
        for child in group.groups.values():
            visit(child)

    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        visit(file)
    return variables, groups


def write_netcdf(path, values, format="NETCDF4", attrs=None, **options):
    """One variable, `v`."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        dims = [file.createDimension(dim, size) for dim, size in zip("tyx", values.shape, strict=False)]
        variable = file.createVariable("v", values.dtype, dims, **options)
        variable[...] = values
        variable.setncatts(attrs or {})
    return path


def converted(path, format=3, chunks=None, threads=1, memory_mb=2000, name="store.zarr"):
    convert(path, path.with_name(name), StoreOptions(format, chunks or {}), "origin", threads, memory_mb)
    return path.with_name(name)
