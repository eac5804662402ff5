"""Doubts about latitudes whose range does not look like one in degrees."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from cubetally.cf.dataset import Dataset
from cubetally.cf.doubts import Doubt

if TYPE_CHECKING:
    from cubetally.dataset.header import CoordinateSummary

_BEYOND_THE_POLE = 91  # degrees; a halo or an edge may lie a little past 90
_ROUNDING = 1e-6


def latitude_doubts(ds: Dataset, summaries: Mapping[str, "CoordinateSummary"]) -> Iterator[Doubt]:
    """The doubts that the ranges of a file's coordinates raise."""
    reach = {
        name: max(abs(summary.low), abs(summary.high))
        for name, summary in summaries.items()
        if ds.variables[name].meta.axis and summary.low is not None
    }
    for name in reach:
        lat = ds.variables[name]
        if lat.meta.axis != "lat":
            continue
        if reach[name] > _BEYOND_THE_POLE:
            yield Doubt(
                "impossible latitudes",
                name,
                f"'{name}' is taken for degrees north, but has values beyond the poles.",
                "If those mark gaps, list them in `missing_values`. Otherwise name the true latitude in `lat`.",
            )
        if lat.meta.units not in (None, "1") or reach[name] > math.pi / 2 + _ROUNDING or not lat.dims:
            continue
        lons = [each for each in reach if ds.variables[each].meta.axis == "lon"]
        lons = [each for each in lons if ds.variables[each].dims == lat.dims] or lons
        ends = [end for each in (name, *lons) for end in (summaries[each].low, summaries[each].high)]
        is_round = all(abs(end - round(end, 3)) < _ROUNDING for end in ends)  # as degrees are, and radians are not
        if not is_round and all(reach[each] <= 2 * math.pi + _ROUNDING for each in lons):
            for each in (name, *(each for each in lons if ds.variables[each].meta.units in (None, "1"))):
                yield _radians(each)


def _radians(name: str) -> Doubt:
    return Doubt(
        "radians without units",
        name,
        f"'{name}' has no units, and by its range it may be in radians.",
        f"Set `attributes: {{{name}: {{units: radians}}}}`, or degrees.",
        stops=True,
    )
