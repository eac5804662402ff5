"""Variables with the cell method "time: point", which count at their time stamps and not in the middle of the bounds.

If all of a file's variables along time are such snapshots, its time is the stamps. If only some are, the stamps are a
further variable, which `time` means in the aggregates of those.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from cubetally.cf.attributes import text
from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.groups import RawVariable

STAMPS = "time_point"  # the name of that further variable


def is_snapshot(raw: RawVariable, time: RawVariable) -> bool:
    """Whether the last of a variable's cell methods along this time is "point"."""
    methods = re.sub(r"\(.*?\)", "", text(raw.array.attrs, "cell_methods"))
    names = {"time", time.stored_name, *time.array.dims}
    along = [
        method for axes, method in re.findall(r"((?:\w+\s*:\s*)+)(\w+)", methods) if names & {*re.findall(r"\w+", axes)}
    ]
    return along[-1:] == ["point"]


def are_snapshots(ds: Dataset, variables: Iterable[Variable | None]) -> bool:
    """Whether the file has stamps beside its time, and those of the data variables that lie along it are snapshots."""
    if STAMPS not in ds.variables:
        return False
    dims = set(ds.variables[STAMPS].dims)
    along = [each for each in variables if each and each.role == "data" and dims <= set(each.dims)]
    return bool(along) and all(each.meta.is_snapshot for each in along)


def timed_as(ds: Dataset, operands: Iterable[str]) -> Dataset:
    """The dataset, in which `time` is the stamps if the operands are snapshots."""
    if not are_snapshots(ds, map(ds.find, operands)):
        return ds
    return replace(ds, aliases=ds.aliases | {"time": STAMPS})


def timed_like(ds: Dataset, model: Dataset) -> Dataset:
    """The dataset, with the stamps in place of its time coordinate if `time` means those in `model`."""
    if model.aliases.get("time") != STAMPS or STAMPS not in ds.variables:
        return ds
    variables = {name: each for name, each in ds.variables.items() if each is not ds.find("time")}
    variables[STAMPS] = replace(variables[STAMPS], role="coordinate")
    return replace(ds, variables=variables, aliases=ds.aliases | {"time": STAMPS})


def name_in_file(name: str, model: Dataset) -> str:
    """The name under which a file has `time`, or a part of it, as `model` means it. Other names stay."""
    is_stamps = name.partition(".")[0] == "time" and model.aliases.get("time") == STAMPS
    return name.replace("time", STAMPS, 1) if is_stamps else name
