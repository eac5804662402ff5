"""How doubts are worded, and that sound files raise none."""

import netCDF4
import numpy as np
import pytest

import cubetally
from cubetally import DataWarning, UserError
from cubetally.cf.doubts import Doubt, warn_or_stop
from support.workspace import days_since


def test_a_doubt_is_given_once_for_its_files_and_for_many_variables():
    def doubts(variables, **more):
        return [
            Doubt("kind", name, f"'{name}' is odd.", "Mend it.", path=path, **more)
            for name in variables
            for path in "cba"
        ]

    assert warn_or_stop(doubts("uv")) == [f"a and 2 other files: '{name}' is odd. Mend it." for name in "uv"]
    assert warn_or_stop(doubts("uvwx")) == ["a and 2 other files: 'u' is odd. Mend it. Likewise: 'v', 'w', 'x'."]
    with pytest.raises(UserError, match=r"^a and 2 other files: 'v' is odd\. Mend it\.$"):
        warn_or_stop(doubts("u") + doubts("v", stops=True))


@pytest.mark.filterwarnings("error::cubetally.DataWarning")
def test_a_doubt_concerns_the_tables_that_use_its_variable_until_attributes_settle_it(workspace):
    path = workspace.netcdf(
        "a.nc",
        time=("time", [400.0], days_since(bounds="b")),
        b=("time n", [[0.0, 1]]),
        v=("time", np.int16([4]), {"scale_factor": 10.0, "_FillValue": np.int16(4)}),
    )
    mended = {"v": {"scale_factor": 0.5, "_FillValue": False}}
    assert cubetally.table(path, attributes=mended)["mean"].tolist() == [2]
    with pytest.warns(DataWarning, match="outside its bounds"):
        assert cubetally.table(path, by="time.year", min_coverage=0, attributes=mended).year.tolist() == [2001]
    with pytest.warns(DataWarning, match="outside its bounds"):
        cubetally.open_files(path)
    assert (
        cubetally.table(path, by="time.year", min_coverage=0, attributes={**mended, "time": {"bounds": False}}).year[0]
        == 2002
    )
    with pytest.raises(UserError, match="attributes: unknown variable 'w'"):
        cubetally.table(path, attributes={"w": {"units": "K"}})


def test_lazy_datasets_and_samples_warn_once_of_what_the_values_show(workspace):
    for day in range(3):
        values = [[*np.linspace(1, 30, 60), -9999, -9999]]
        workspace.netcdf(f"{day}.nc", time=("time", [day], days_since()), v=("time x", values))
    with pytest.warns(DataWarning, match="-9999.*missing_values") as caught:
        cubetally.open_files(workspace.folder / "data").load(scheduler="synchronous")
    assert len(caught) == 1
    workspace.ask({})
    with pytest.warns(DataWarning, match="-9999.*missing_values"):
        cubetally.Samples(workspace.results, "d", dim="time")[0]


def test_compound_variables_and_scalars_that_only_carry_attributes_give_no_warning(workspace):
    with netCDF4.Dataset(workspace.netcdf("a.nc", v=("x", [1.0])), "a") as file:
        pair = file.createCompoundType(np.dtype([("r", "f4"), ("i", "f4")]), "pair")
        file.createVariable("z", pair, ("x",))[:] = np.array([(1, 2)], pair.dtype)
        file.createVariable("version_container", "i4")
    assert workspace.ask({}).variable.tolist() == ["v", "version_container", "z.i", "z.r"]
    assert workspace.warnings() == []
