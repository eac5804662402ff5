"""One set of values, written as a random archive: cut, ordered, encoded and stored differently in each file."""

from itertools import pairwise, product

import cftime
import numpy as np
import pandas as pd

from support.workspace import LATITUDE, LONGITUDE

AXES = {
    "time": np.array([15.5, 45, 200.25, 340, 380.75, 410, 600, 715]),  # days since 2001-01-01, without leap years
    "level": np.array([500, 850]),
    "lat": np.array([-60.1, -20.3, 0.7, 33.3, 75.9]),
    "lon": np.array([10.1, 95.3, 170.7, 190.9, 280.1, 350.3]),
}
EDGES = {
    "lat": np.array([-90, -40, -10, 15, 50, 90.0]),
    "lon": np.array([0, 50, 130, 180, 240, 320, 360.0]),
}
HALF_STEPS = np.array([0.25, 1, 2, 0.5, 3, 1, 4, 2])  # days
DIMS = {"u": tuple(AXES), "v": tuple(AXES), "flag": ("time", "lat", "lon")}
MODELS = ("A", "b")
TIME_UNITS = ("days since 2001-01-01", "hours since 1990-03-01 06:00", "seconds since 2002-01-01T00:00:00+02:00")


class Archive:
    """`cells` has a row for every cell of `u`, and a column for everything that a table can name."""

    def __init__(self, workspace, random):
        self._workspace, self._random = workspace, random
        sizes = {"model": len(MODELS)} | {dim: len(values) for dim, values in AXES.items()}
        self._values = {}
        for name, dims in DIMS.items():
            shape = [size if dim in (*dims, "model") else 1 for dim, size in sizes.items()]
            values = random.integers(0, 3, shape) if name == "flag" else random.integers(-200, 200, shape) / 4
            self._values[name] = np.where(random.random(shape) < 0.15, np.nan, values)
        self._land = random.choice([0, 0.5, 1, np.nan], (len(MODELS), len(AXES["lat"]), len(AXES["lon"])))
        self.cells = self._as_frame(tuple(sizes.values()))
        self.dataset = {
            "files": "data/runs",
            "labels": "{model}_*",
            "units": {"u": "m"},
            "convert": bool(random.integers(2)),
            "zarr": {"format": int(random.integers(2, 4))},
            "attach": {"land": {"file": "data/land_{model}"}},
        }
        self._write()

    def _as_frame(self, shape):
        at = dict(zip(["model", *AXES], np.indices(shape).reshape(len(shape), -1), strict=True))
        cells = pd.DataFrame({dim: values[at[dim]] for dim, values in AXES.items()})
        dates = cftime.num2date(AXES["time"], TIME_UNITS[0], "noleap")
        for part in ("year", "month", "hour"):
            cells[f"time.{part}"] = np.array([getattr(date, part) for date in dates])[at["time"]]
        heights, widths = np.diff(np.sin(np.radians(EDGES["lat"]))), np.diff(np.radians(EDGES["lon"]))
        return cells.assign(
            model=np.array(MODELS)[at["model"]],
            time=2001 + cells.time / 365,
            duration=2 * HALF_STEPS[at["time"]],
            area=6371e3**2 * heights[at["lat"]] * widths[at["lon"]],
            land=self._land[at["model"], at["lat"], at["lon"]],
            **{name: np.broadcast_to(values, shape).ravel() for name, values in self._values.items()},
        )

    def _write(self):
        random = self._random
        overlap = self.dataset["overlap"] = random.choice(["stop", "first", "last"]).item()
        for number, model in enumerate(MODELS):
            everywhere = {dim: np.arange(len(AXES[dim])) for dim in ("lat", "lon")}
            self._file(f"land_{model}", self._arranged(everywhere), {"land": (("lat", "lon"), self._land[number])})
            together = [tuple(DIMS)] if random.integers(2) else [("u",), ("v",), ("flag",)]
            cuts = [self._stretches("time", 3), self._stretches("level", 1), self._stretches("lat", 2)]
            for tile, (time, level, lat) in enumerate(product(*cuts)):
                places = self._arranged({**everywhere, "time": time, "level": level, "lat": lat})
                for names in together:
                    values = {name: (DIMS[name], self._whole(name, number)) for name in names}
                    self._file(f"runs/{model}_m{tile}{names[0]}", places, values)
                    if overlap != "stop" and tile == 0:
                        decoys = {name: (dims, whole + 1) for name, (dims, whole) in values.items()}
                        rank = "z" if overlap == "first" else "a"
                        self._file(f"runs/{model}_{rank}{names[0]}", {**places, "time": time[-2:]}, decoys)

    def _whole(self, name, model):
        return self._values[name][model].reshape([len(AXES[dim]) for dim in DIMS[name]])

    def _stretches(self, dim, most):
        size = len(AXES[dim])
        cuts = self._random.choice(np.arange(1, size), self._random.integers(most), replace=False)
        return [np.arange(*ends) for ends in pairwise([0, *sorted(cuts), size])]

    def _arranged(self, places):
        """Latitude may descend, and longitude start at the date line."""
        lat, lon = places["lat"][:: self._random.choice([1, -1])], np.roll(places["lon"], self._random.choice([0, 3]))
        return {**places, "lat": lat, "lon": lon}

    def _file(self, name, places, values):
        random, variables = self._random, {}
        for dim in dict.fromkeys(dim for dims, _ in values.values() for dim in dims):
            variables |= self._coordinate(dim, places[dim], places["lon"][0] > 0)
        for variable, (dims, whole) in values.items():
            order = random.permutation(len(dims))
            part = whole[np.ix_(*(places[dim] for dim in dims))].transpose(order)
            variables[variable] = (" ".join(dims[axis] for axis in order), *self._encoded(variable, part))
        chunks = {dim: int(random.integers(1, len(at) + 1)) for dim, at in places.items()}
        match random.integers(4):
            case 0:
                self._workspace.netcdf(name, "NETCDF3_64BIT_DATA", **variables)
            case 1:
                lengths = {each: [chunks[dim] for dim in variables[each][0].split()] for each in values}
                storage = {each: {"chunksizes": found, "zlib": True} for each, found in lengths.items()}
                self._workspace.netcdf(name, storage=storage, **variables)
            case zarr_format:
                self._workspace.zarr(name, {**chunks, "time": 8, "lon": 3}, int(zarr_format), **variables)

    def _coordinate(self, dim, at, is_centred):
        values = AXES[dim][at]
        if dim == "level":
            return {dim: (dim, values)}
        if dim == "time":
            attrs = {"units": TIME_UNITS[self._random.integers(3)], "calendar": "noleap"}
            days = values[:, None] + HALF_STEPS[at, None] * [-1, 1]
            bounds = cftime.date2num(cftime.num2date(days, TIME_UNITS[0], "noleap"), **attrs).astype(float)
            values = bounds[:, 1]
        else:
            attrs, bounds = LATITUDE if dim == "lat" else LONGITUDE, EDGES[dim][at[:, None] + [0, 1]]
            if dim == "lon" and is_centred:
                values, bounds = (
                    each - 360 * (values > 180).reshape(-1, *[1] * (each.ndim - 1)) for each in (values, bounds)
                )
            values = values.astype(self._random.choice(["f4", "f8"]))
        return {dim: (dim, values, {**attrs, "bounds": f"{dim}_bnds"}), f"{dim}_bnds": (f"{dim} nv", bounds)}

    def _encoded(self, name, values):
        """Every encoding holds the values exactly."""
        attrs, gaps = {}, np.isnan(values)
        if name == "u":
            attrs["units"] = self._random.choice(["m", "meter"]).item()
        match self._random.integers(4):
            case 0:
                return values, attrs
            case 1:
                return np.where(gaps, 1e20, values).astype("f4"), {**attrs, "missing_value": 1e20}
            case 2:
                return np.where(gaps, 999, values), {**attrs, "valid_range": [-100.0, 100.0]}
            case _:
                packing = {"scale_factor": 0.125, "add_offset": 7.0, "missing_value": -32000}
                return np.where(gaps, -32000, (values - 7) * 8).astype("i2"), attrs | packing
