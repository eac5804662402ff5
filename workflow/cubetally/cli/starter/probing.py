"""Samples the values and attributes of a file's variables, in a child process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cubetally.cf.attributes import text
from cubetally.cf.dataset import Variable
from cubetally.cf.doubts import Doubt
from cubetally.cf.opening import decode_source
from cubetally.config.specs import Reading
from cubetally.errors import UserError
from cubetally.io.opening import open_source
from cubetally.system import serialization
from cubetally.system.isolation import isolated

MOST_FILES = 40
MOST_VARIABLES = 300
MOST_CELLS = 100_000
MOST_CHUNK_CELLS = 50_000_000  # a larger chunk takes too long for a look


@dataclass(frozen=True)
class Probe:
    """What its attributes and a sample of its values say about a variable."""

    title: str = ""
    standard_name: str = ""
    is_flag: bool = False
    varies: bool = True
    out_of_range: float = 0.0  # the fraction of its present values that its valid range excludes
    doubts: tuple[Doubt, ...] = ()


def probe(paths: Sequence[str], reading: Reading) -> dict[str, Probe]:
    """A Probe for each variable, in the files' own order."""
    found: dict[str, Probe] = {}
    for result in isolated(__name__, serialization.dumps(reading), list(map(serialization.dumps, paths[:MOST_FILES]))):
        for name, probed in result if isinstance(result, list) else ():
            found.setdefault(name, probed)
    return found


def start(reading: Reading) -> Callable[[str], list[tuple[str, Probe]]]:
    """The child's side of `probe`."""

    def look(path: str) -> list[tuple[str, Probe]]:
        try:
            with open_source(path) as source:
                ds, lax = (decode_source(source, replace(reading, apply_valid_range=each)) for each in (True, False))
                places = {array: at for at, array in enumerate(source.arrays)}
                variables = [ds.variables[name] for name in ds.data_variables()]
                variables.sort(key=lambda variable: places.get(variable.stored.array.path, 0) if variable.stored else 0)
                return [
                    (variable.name, _probed(variable, lax.variables[variable.name]))
                    for variable in variables[:MOST_VARIABLES]
                ]
        except UserError:  # the run will name it
            return []

    return look


def _probed(variable: Variable, lax: Variable) -> Probe:
    """A variable's Probe. `lax` is the same variable, read without its valid range."""
    attrs = variable.stored.array.attrs if variable.stored else {}
    standard_name = text(attrs, "standard_name")
    title = text(attrs, "long_name") or text(attrs, "description") or standard_name
    is_flag = any(name.startswith("flag_") for name in attrs)
    if 0 in variable.shape or (variable.stored and np.prod(variable.stored.array.chunks) > MOST_CHUNK_CELLS):
        return Probe(title, standard_name, is_flag)
    box, room = list[slice](), MOST_CELLS
    for size in reversed(variable.shape):
        length = max(min(size, room), 1)
        box.insert(0, slice((size - length) // 2, (size + length) // 2))
        room //= length
    valid, present = (values.data[~values.missing()] for values in (variable.read(tuple(box)), lax.read(tuple(box))))
    varies = bool(present.size and present.min() < present.max())
    out_of_range = 1 - valid.size / present.size if present.size else 0.0
    return Probe(title, standard_name, is_flag, varies, out_of_range, tuple(variable.doubts()))
