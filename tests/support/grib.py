"""GRIB messages made from ecCodes' samples."""

import eccodes
import numpy as np

LATS, LONS = np.array([60.0, 30, 0]), np.array([0.0, 20, 40, 60])
GRID = {
    "Ni": 4,
    "Nj": 3,
    "latitudeOfFirstGridPointInDegrees": 60.0,
    "latitudeOfLastGridPointInDegrees": 0.0,
    "longitudeOfFirstGridPointInDegrees": 0.0,
    "longitudeOfLastGridPointInDegrees": 60.0,
    "iDirectionIncrementInDegrees": 20.0,
    "jDirectionIncrementInDegrees": 30.0,
}


def message(values, sample="regular_ll_pl_grib2", grid=GRID, packing=None, **keys):
    """One value fills the grid. NaN goes into a bitmap."""
    handle = eccodes.codes_grib_new_from_samples(sample)
    if "grib1" in sample:
        keys = {"shortName": "t"} | keys
    for key, value in (grid | {"dataDate": 20010101, "dataTime": 0} | keys).items():
        eccodes.codes_set(handle, key, value)
    size = grid["Ni"] * grid["Nj"] if "Ni" in grid else eccodes.codes_get(handle, "numberOfDataPoints")
    values = np.full(size, float(values)) if np.ndim(values) == 0 else np.ravel(values).astype(float)
    if np.isnan(values).any():
        eccodes.codes_set(handle, "missingValue", 1e30)
        eccodes.codes_set(handle, "bitmapPresent", 1)
    if "bitsPerValue" not in keys:
        eccodes.codes_set(handle, "bitsPerValue", 16)
    eccodes.codes_set_values(handle, np.nan_to_num(values, nan=1e30))
    if packing:
        eccodes.codes_set(handle, "packingType", packing)
    content = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return content


def write(workspace, name, *messages):
    path = workspace.folder / "data" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(messages))
    return path
