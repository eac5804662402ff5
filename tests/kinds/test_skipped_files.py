"""A file that fails halfway, where other files were to be combined with it."""

import h5py
import numpy as np
import pytest

from support.workspace import days_since, one_table


def write(workspace, name, variable, days, torn=False):
    storage = {variable: {"zlib": True, "chunksizes": (1, 4)}}
    values = {variable: ("time x", np.ones((len(days), 4)))}
    path = workspace.netcdf(name, storage=storage, time=("time", days, days_since()), **values)
    if torn:
        with h5py.File(path) as file:
            chunk = file[variable].id.get_chunk_info(len(days) - 1)
        with path.open("r+b") as file:
            file.seek(chunk.byte_offset + 2)
            file.write(b"\xff" * (chunk.size - 2))


@pytest.mark.parametrize("convert", [True, False])
def test_a_ratio_never_keeps_a_numerator_whose_denominator_was_skipped(workspace, convert):
    for part, days in enumerate([[0, 1], [2, 3]]):
        write(workspace, f"u{part}.nc", "u", days)
        write(workspace, f"v{part}.nc", "v", days, torn=part == 1)
    config = one_table({"columns": {"ratio": "sum(u) / sum(v)"}}, on_bad_file="skip", convert=convert)
    assert "data/v1.nc" in workspace.refusal(config)
    workspace.tally(config)
    assert workspace.table().ratio.tolist() == [1]
    assert "skipped data/u1.nc" in str(workspace.warnings())
