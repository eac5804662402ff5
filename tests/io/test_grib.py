"""GRIB files against cfgrib, and against the numbers that went into them where cfgrib refuses them or is wrong."""

import bz2
import sys
import warnings
from itertools import product

import eccodes
import numpy as np
import pytest
import xarray as xr

import cubetally
from cubetally.cf.geometry import EARTH_RADIUS
from cubetally.config.specs import StoreOptions
from cubetally.errors import BadFile, DataWarning, UserError
from cubetally.io.grib import index, messages, simple_packing, variables
from cubetally.io.opening import open_source
from cubetally.io.zarr.conversion import convert
from cubetally.io.zarr.verification import verify_store
from support.grib import GRID, LATS, LONS, message, write

RANDOM = np.random.default_rng(0)
FIELD = np.arange(12.0).reshape(3, 4)
SURFACE = {"sample": "regular_ll_sfc_grib2"}
LAMBERT = {"gridType": "lambert", "Ni": 4, "Nj": 3, "jScansPositively": 1, "DxInMetres": 3e3, "DyInMetres": 3e3}
LAMBERT |= dict.fromkeys(
    ("LaDInDegrees", "Latin1InDegrees", "Latin2InDegrees", "latitudeOfFirstGridPointInDegrees"), 50.0
) | dict.fromkeys(("LoVInDegrees", "longitudeOfFirstGridPointInDegrees"), 10.0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "cache_folder", lambda: str(tmp_path / "cache"))


def assert_as_cfgrib(path, tmp_path):
    """The converted store, as xarray reads it, has cfgrib's names, dimensions and values."""
    convert(path, tmp_path / "a.zarr", StoreOptions(), "", 2, 500)
    assert verify_store(tmp_path / "a.zarr", path) == []
    found = xr.open_zarr(tmp_path / "a.zarr", chunks=None).drop_vars("cell_area", errors="ignore")
    expected = xr.open_dataset(path, engine="cfgrib", indexpath="")
    xr.testing.assert_equal(found, expected)
    for name in expected.data_vars:
        assert (found[name].units, found[name].long_name) == (expected[name].units, expected[name].long_name)


def forecast(edition):
    """Two variables on every axis, in no order, with a bitmap, and with some messages left out."""
    members = {"setLocalDefinition": 1, "productDefinitionTemplateNumber": 1} if edition == 2 else {}
    made = []
    for name, number, day, step, level in product("tq", (0, 1), (1, 2), (0, 6), (500, 850)):
        values = np.where(RANDOM.random((3, 4)) < 0.1, np.nan, RANDOM.random((3, 4)) * 50)
        keys = {"shortName": name, "number": number, "dataDate": 20010100 + day, "step": step, "level": level}
        made.append(message(values, f"regular_ll_pl_grib{edition}", **members, **keys))
    return [made[at] for at in RANDOM.permutation(len(made))[3:]]


@pytest.mark.parametrize("edition", [1, 2])
def test_members_times_steps_and_levels(workspace, tmp_path, edition):
    path = write(workspace, "a.grib", *forecast(edition))
    assert_as_cfgrib(path, tmp_path)
    t = xr.open_dataset(path, engine="cfgrib", indexpath="").t.astype(float).sel(isobaricInhPa=500)
    found = cubetally.table(path, by=["number", "step"], select={"isobaricInhPa": 500}, columns={"m": "mean(t)"})
    np.testing.assert_allclose(found.m, t.mean(["time", "latitude", "longitude"]).values.ravel())
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("packing", ["grid_ccsds", "grid_jpeg", "grid_complex_spatial_differencing", "grid_ieee"])
def test_packings(workspace, tmp_path, packing):
    values = np.where(FIELD == 5, np.nan, FIELD + 9990)  # 9999 is ecCodes' usual marker
    path = write(workspace, "a.grib", message(values, packing=packing))
    np.testing.assert_allclose(open_source(path).arrays["t"].read(), values, atol=0.01)


@pytest.mark.parametrize(
    "sample", ["reduced_gg_pl_32_grib1", "regular_gg_sfc_grib2", "rotated_ll_sfc_grib2", "reduced_gg_pl_32_grib2"]
)
def test_grids(workspace, tmp_path, sample):
    size = {"red": 6114, "reg": 8192, "rot": 496}[sample[:3]]
    assert_as_cfgrib(write(workspace, "a.grib", message(RANDOM.random(size), sample, {})), tmp_path)


@pytest.mark.parametrize("edition", [1, 2])
def test_simple_packing_has_the_bits_that_eccodes_gives(edition):
    random, taken = np.random.default_rng(edition), 0
    for _ in range(100):
        offset, scale = 10.0 ** random.integers(-12, 12, 2)
        values = offset * random.integers(-1, 2) + scale * random.random(12)
        values[0] = np.nan if random.random() < 0.1 else values[0]
        keys = {"decimalScaleFactor": 1} if random.random() < 0.1 else {}
        content = message(values, f"regular_ll_pl_grib{edition}", bitsPerValue=int(random.choice([8, 12, 16])), **keys)
        if (found := simple_packing.unpacked(content, 12)) is not None:
            taken += 1
            with messages.opened(content) as opened:
                assert found.tobytes() == opened.values("").tobytes()
    assert 30 < taken < 80


def area(path, name="t"):
    with open_source(path) as source:
        assert source.arrays[name].attrs["cell_measures"] == "area: cell_area"
        return source.arrays["cell_area"].read()


def test_areas_of_a_reduced_grid(workspace):
    path = write(workspace, "a.grib", message(1, "reduced_gg_pl_32_grib2", {}))
    assert area(path).sum() == pytest.approx(4 * np.pi)
    lats = open_source(path).arrays["latitude"].read()
    write(workspace, "a.grib", message(np.sin(np.radians(lats)) ** 2, "reduced_gg_pl_32_grib2", {}))
    assert cubetally.table(path, weights="area", columns={"m": "mean(t)"}).m.item() == pytest.approx(1 / 3, 1e-3)


def test_a_projected_grid(workspace, tmp_path):
    path = write(workspace, "a.grib", message(FIELD, "GRIB2", LAMBERT))
    assert_as_cfgrib(path, tmp_path)
    np.testing.assert_allclose(area(path) * EARTH_RADIUS**2, 9e6, rtol=2e-3)  # true to scale at 50°
    assert cubetally.table(path, weights="area", columns={"m": "mean(t)"}).m.item() == pytest.approx(5.5, 1e-4)


def test_positions_that_eccodes_gets_wrong_are_refused(workspace):
    path = write(workspace, "a.grib", message(FIELD, "GRIB2", LAMBERT | {"jScansPositively": 0}))
    assert cubetally.table(path, columns={"m": "mean(t)"}).m.item() == 5.5
    with pytest.raises(UserError, match="right positions"):
        cubetally.table(path, select={"latitude": {"min": 50}}, columns={"m": "mean(t)"})


def test_orders_of_scanning(workspace):
    westward = {"iScansNegatively": 1, "longitudeOfFirstGridPointInDegrees": 60, "longitudeOfLastGridPointInDegrees": 0}
    zigzag = np.array([FIELD[0], FIELD[1, ::-1], FIELD[2]])
    for stored, keys in [
        (FIELD.T, {"jPointsAreConsecutive": 1}),
        (FIELD[:, ::-1], westward),
        (zigzag, {"alternativeRowScanning": 1}),
    ]:
        path = write(workspace, "a.grib", message(stored, grid=GRID | keys))
        np.testing.assert_array_equal(cubetally.open_files(path).t.sel(latitude=LATS, longitude=LONS), FIELD)


def test_a_file_that_mixes_level_types_and_editions(workspace):
    path = write(
        workspace,
        "a.grib",
        message(1, level=500),
        message(2, level=850),
        message(3, shortName="q", level=850),
        message(4, "regular_ll_sfc_grib1", shortName="2t"),
        message(5, shortName="10u", **SURFACE),
        message(6, shortName="2d", **SURFACE),
        message(7, typeOfLevel="tropopause"),
    )
    names = {"t_isobaricInhPa": 1.5, "q": 3, "t2m": 4, "u10": 5, "t_tropopause": 7, "t2m + u10 + d2m": 15}
    found = cubetally.table(path, columns={f"c{at}": f"mean({name})" for at, name in enumerate(names)})
    assert found.iloc[0].tolist() == list(names.values())
    assert cubetally.table(path, by="isobaricInhPa", columns={"n": "count(q)"}).n.tolist() == [0, 12]
    with pytest.raises(UserError, match="t_isobaricInhPa or t_tropopause"):
        cubetally.table(path, columns={"m": "mean(t)"})


def test_files_that_name_a_variable_differently(workspace):
    write(workspace, "a.grib", message(1))
    later = write(workspace, "b.grib", message(2, step=6), message(9, step=6, typeOfLevel="tropopause"))
    for name in ("t", "t_isobaricInhPa"):
        with pytest.raises(UserError, match="another name in this file"):
            cubetally.table(later.parent, columns={"m": f"mean({name})"})
    for old, new in (("t", "t_isobaricInhPa"), ("t_isobaricInhPa", "t")):
        assert cubetally.table(later.parent, rename={old: new}, columns={"m": f"mean({new})"}).m.item() == 1.5


def test_variables_on_two_grids(workspace):
    path = write(workspace, "a.grib", message(FIELD), message(2, "reduced_gg_pl_32_grib2", {}, shortName="q"))
    found = cubetally.table(path, weights="area", select={"lat": {"min": 45}}, columns={"t": "mean(t)", "q": "mean(q)"})
    assert found.iloc[0].tolist() == pytest.approx([1.5, 2])


def test_messages_at_one_position(workspace):
    same = write(workspace, "same.grib", message(FIELD), message(FIELD))
    assert cubetally.table(same, columns={"n": "count(t)"}).n.item() == 12
    with pytest.raises(UserError, match="same member, time, step and level"):
        cubetally.table(write(workspace, "a.grib", message(1), message(2)), columns={"m": "mean(t)"})
    typed = write(
        workspace, "b.grib", *(message(at, "regular_ll_pl_grib1", dataType=t) for at, t in enumerate(["an", "fc"]))
    )
    assert cubetally.table(typed, columns={"m": "mean(t_fc - t_an)"}).m.item() == 1


def test_unknown_parameters_and_spectral_fields(workspace):
    spectral = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("sh_ml_grib2"))
    unknown = (message(number, parameterCategory=190, parameterNumber=number) for number in (200, 201))
    source = open_source(write(workspace, "a.grib", spectral, *unknown))
    assert "spectral" in source.unreadable["t"]
    assert [source.arrays[f"unknown_0_190_{number}"].read().max() for number in (200, 201)] == [200, 201]


def test_fields_that_share_a_message_and_its_bitmap(workspace, tmp_path):
    def sections(content):
        at, found = 16, {}
        while content[at : at + 4] != b"7777":
            size = int.from_bytes(content[at : at + 4])
            found[content[at + 4]], at = content[at : at + size], at + size
        return found

    values = np.where(FIELD == 3, np.nan, FIELD)
    first, second = message(values, shortName="u"), sections(message(-values, shortName="v"))
    body = first[16:-4] + second[4] + second[5] + b"\0\0\0\x06\x06\xfe" + second[7] + b"7777"
    arrays = open_source(write(workspace, "a.grib", first[:8], (16 + len(body)).to_bytes(8), body)).arrays
    np.testing.assert_array_equal([arrays["u"].read(), arrays["v"].read()], [values, -values])


def test_a_message_of_edition_1_over_8_mb(workspace):
    values = np.arange(1500 * 1500.0) % 1000
    large = message(values, "regular_ll_pl_grib1", GRID | {"Ni": 1500, "Nj": 1500}, bitsPerValue=32, level=1000)
    with open_source(write(workspace, "a.grib", message(1, shortName="q"), large, message(2, shortName="u"))) as source:
        assert large[4] & 0x80 and source.arrays["u"].read().max() == 2
        np.testing.assert_array_equal(source.arrays["t"].read().ravel(), values)


@pytest.mark.parametrize("edition", [1, 2])
def test_padding_is_passed_over_and_damage_is_not(workspace, edition):
    first, second = (message(FIELD, f"regular_ll_pl_grib{edition}", step=step) for step in (0, 6))
    bulletin = b"\x01\r\r\n123\r\r\nHTXA50 ECMF\r\r\n"
    padded = write(workspace, "a", bulletin, first, bytes(2000), bulletin, second, b"\r\r\n\x03")
    assert open_source(padded).arrays["t"].shape == (2, 3, 4)
    for end in (2, 6, 30, len(second) - 1):
        with pytest.raises(BadFile, match="truncated"):
            open_source(write(workspace, "a", first, second[:end]))
    for rest in (b"XX" + second[2:], second[:-4] + bytes(4), bytes(100_000), b"XX" + second[2:] + first):
        with pytest.raises(BadFile, match="damaged"):
            open_source(write(workspace, "a", first, rest))


def test_the_start_of_a_forecast_is_a_doubt(workspace):
    for day, step in product((1, 2), (0, 24)):
        write(workspace, f"{day}_{step}.grib2", message(10 * day + step, dataDate=20010100 + day, step=step))
    keys = {"source": workspace.folder / "data", "by": "time.day", "columns": {"m": "mean(t)"}}
    with pytest.warns(DataWarning, match="time: valid_time"):
        assert cubetally.table(**keys).m.tolist() == [22, 32]
    with warnings.catch_warnings(action="error"):
        assert cubetally.table(**keys, time="time").m.tolist() == [22, 32]
        assert cubetally.table(**keys, time="valid_time").m.tolist() == [10, 27, 44]
        assert cubetally.table(**keys | {"source": workspace.folder / "data/*_0.grib2"}).m.tolist() == [10, 20]


def test_steps_in_minutes_and_of_accumulations(workspace):
    quarters = (message(1, stepUnits="m", step=f"{step}m") for step in (15, 60, 90))
    assert open_source(write(workspace, "a", *quarters)).arrays["step"].read().tolist() == [0.25, 1, 1.5]
    sums = (message(1, stepType="accum", shortName="tp", stepRange=f"0-{end}", **SURFACE) for end in (6, 12))
    assert open_source(write(workspace, "a", *sums)).arrays["step"].read().tolist() == [6, 12]


def test_only_selected_fields_are_decoded_and_the_index_is_kept(workspace, monkeypatch):
    scans, decoded = [], []
    frames, decode = index.frames, variables.GribArray._decode
    monkeypatch.setattr(index, "FEWEST_CACHED_FIELDS", 2)
    monkeypatch.setattr(index, "frames", lambda file: scans.append(1) or frames(file))
    monkeypatch.setattr(variables.GribArray, "_decode", lambda *given: decoded.append(given[1]) or decode(*given))
    for count, shift in enumerate((0, 100), 1):
        path = write(workspace, "a.grib", *(message(FIELD + day, dataDate=20010100 + day + shift) for day in (1, 2, 3)))
        select = {"time": f"2001-0{count}-02"}
        assert cubetally.table(path, select=select, columns={"m": "mean(t)"}).m.item() == 7.5
        assert (len(scans), decoded) == (count, [(1, 0, 0)] * count)


def test_a_missing_extra_is_no_bad_file(workspace, monkeypatch):
    path = write(workspace, "a.grib", message(1))
    messages.library.cache_clear()
    monkeypatch.setitem(sys.modules, "eccodes", None)
    with pytest.raises(UserError, match=r"pip install 'cubetally\[grib\]'"):
        cubetally.table(path, on_bad_file="skip", columns={"m": "mean(t)"})


def test_in_the_workflow(workspace):
    write(workspace, "a.grib", message(1), message(2, dataDate=20010102))
    write(workspace, "b.grib2.bz2", bz2.compress(message(6, dataDate=20010103)))
    write(workspace, "a.grib.923a8.idx", b"index")
    workspace.run(
        {"datasets": {"d": {"files": "data/*"}}, "tables": {"t": {"by": ["time"], "columns": {"m": "mean(t)"}}}}
    )
    assert workspace.table().m.tolist() == [1, 2, 6]
    assert cubetally.open_dataset(workspace.results, "d").t[:, 0, 0].values.tolist() == [1, 2, 6]
