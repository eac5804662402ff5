"""Whatever a header holds, the outcome is well-formed values or a UserError."""

from contextlib import suppress

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cubetally.cf.lookup import known_names, lookup
from cubetally.errors import UserError
from support.datasets import dataset_of

NAMES = ["time", "lat", "lon", "b", "v", "area", "time_bnds", "g/v", "g/time"]
DIMS = ["time", "lat", "lon", "nv"]
JUNK = [
    None,
    "",
    "x",
    b"1",
    True,
    [],
    [[1]],
    {"a": 1},
    0,
    -1,
    2**70,
    0.5,
    np.nan,
    np.inf,
    1e300,
    np.float32(3e38),
    [9, 1],
]
UNITS = [
    "days since 2001-01-01",
    "months since 1-1-1",
    "day as %Y%m%d.%f",
    "degrees_north",
    "degrees_east",
    "rad",
    "km2",
]
ATTRIBUTES = {
    **dict.fromkeys(["_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "_Unsigned"], JUNK),
    **dict.fromkeys(["scale_factor", "add_offset", "calendar", "_Encoding"], JUNK),
    **dict.fromkeys(["coordinates", "grid_mapping", "climatology"], (*NAMES, "../..", 3)),
    **dict.fromkeys(["sample_dimension", "instance_dimension", "compress"], (*DIMS, "lat lon", "lat lat", ",", 3)),
    "cell_measures": [f"area: {name}" for name in NAMES],
    "standard_name": ["time", "latitude", "longitude", "cell_area"],
}
TYPES = ["f8", "f8", "f4", "f2", "i1", "i2", "u8", "?", "S1", "U3", "M8[s]", "m8[D]", "c8"]


def random_variables(random):
    sizes = {dim: random.choice([0, 1, 2, 2, 3]) for dim in DIMS}
    variables = {}
    for name in random.sample(NAMES, random.randint(1, len(NAMES))):
        dims = random.choices(DIMS, k=random.randint(0, 3))
        dims = [name] if name in DIMS and random.random() < 0.7 else dims
        shape = [sizes[dim] for dim in dims]
        attrs = {key: random.choice(ATTRIBUTES[key]) for key in random.sample(list(ATTRIBUTES), random.randint(0, 3))}
        attrs |= {"units": random.choice([*UNITS, "", 1]), "bounds": random.choice(NAMES)}
        stored = np.arange(int(np.prod(shape))).reshape(shape).astype(random.choice(TYPES))
        variables[name] = (" ".join(dims), stored, attrs)
    return variables


def check(variable, ds):
    values = variable.read()
    assert isinstance(values.data, np.ndarray)
    assert (
        values.data.shape == values.missing().shape == variable.shape == tuple(ds.sizes[dim] for dim in variable.dims)
    )
    assert values.data.dtype.kind in {"float": "f", "integer": "iu", "text": "U", "time": "i"}[variable.meta.kind]
    assert len(set(variable.dims)) == len(variable.dims)


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_odd_headers(random):
    ds = dataset_of({"time": random.choice([None, None, "b"])}, **random_variables(random))
    assert all(doubt.assumption and doubt.remedy for doubt in ds.doubts())
    for name in known_names(ds):
        with suppress(UserError):
            check(lookup(ds, name), ds)
        for measure in ds.measures.values():
            with suppress(UserError):
                check(measure(name), ds)
