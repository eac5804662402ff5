"""Build finished tables from plain lists, in which None is missing."""

import numpy as np

from cubetally.cf.dataset import VariableMeta
from cubetally.expressions.values import Values
from cubetally.tables.table import Column, Key, Table

KINDS = {"f": "float", "i": "integer", "u": "integer", "U": "text"}


def stamp(year, month=1, day=1, seconds=0):
    return (((year * 12 + month - 1) * 31 + day - 1) * 86400 + seconds) * 10**6


def key(name, values, origin=None, levels=None, edges=None, kind=None, **meta):
    if isinstance(values, np.ndarray):
        levels, codes = np.unique(values, return_inverse=True)
    else:
        levels = sorted({value for value in values if value is not None}) if levels is None else levels
        codes = np.array([len(levels) if value is None else levels.index(value) for value in values], np.intp)
        levels = np.array(levels)
    meta = VariableMeta(kind or KINDS[levels.dtype.kind], **meta)
    return Key(name, levels, codes, meta, origin or name, None if edges is None else np.array(edges))


def column(name, values, expression="mean(v)", units=None, dtype=None):
    if isinstance(values, np.ndarray):
        return Column(name, expression, Values(values.ravel()), units)
    if dtype is None:
        return Column(name, expression, Values(np.array(values, float)), units)
    gaps = np.array([value is None for value in values])
    data = np.array([value or 0 for value in values], dtype)
    return Column(name, expression, Values(data, gaps if gaps.any() else None), units)


def table(*parts, name="t", area=None):
    keys, columns = (tuple(part for part in parts if isinstance(part, kind)) for kind in (Key, Column))
    return Table(name, keys, columns, area)


def crossed(*keys):
    """The keys of a table with a row for each combination of the given keys' rows."""
    grids = np.meshgrid(*(each.codes for each in keys), indexing="ij")
    return [Key(k.name, k.levels, g.ravel(), k.meta, k.origin, k.edges) for k, g in zip(keys, grids, strict=True)]
