"""Finished runs for the tests of the Python interface."""

import ast
import re

import numpy as np
import pytest

import cubetally
from support.workspace import LATITUDE, LONGITUDE, days_since

LAT, LON = np.array([60.0, 30.0, 0.0]), np.array([0.0, 90.0, 180.0, 270.0])
BY_FILE = {"t": {"by": ["file"], "statistics": ["count"]}}  # pools nothing, so it passes whatever the files are


def finish(workspace, tables=BY_FILE, top=None, **dataset):
    """Runs the dataset `d`, by default everything under data/, and gives the arguments that open it."""
    workspace.tally({"datasets": {"d": {"files": "data", **dataset}}, "tables": tables, **(top or {})})
    return workspace.results, "d"


def fields(days, offset=0.0, lat=LAT, lon=LON):
    """Values that tell their day and cell."""
    days = np.asarray(days, np.float64)
    return (offset + 100 * days[:, None, None] + np.add.outer(lat / 30, lon / 900)).astype(np.float32)


def write_days(workspace, name, days, offset=0.0, variable="tas", *, lat=LAT, lon=LON, calendar="standard", **more):
    return workspace.netcdf(
        name,
        time=("time", np.asarray(days, np.float64), days_since(calendar=calendar)),
        lat=("lat", lat, LATITUDE),
        lon=("lon", lon, LONGITUDE),
        **{variable: ("time lat lon", fields(days, offset, lat, lon), {"units": "K"})},
        **more,
    )


def dates(days):
    return np.datetime64("2001-01-01", "ns") + np.asarray(days) * np.timedelta64(24, "h")


def refusal(call, *arguments, **options):
    with pytest.raises(cubetally.UserError) as stop:
        call(*arguments, **options)
    return str(stop.value)


def advice_in(message):
    """The keyword argument that a refusal recommends."""
    name, value = re.search(r"(select|variables)=(.*) would give one", message).groups()
    return {name: ast.literal_eval(value)}
