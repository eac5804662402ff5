"""Joins files that hold different variables on the same coordinates, as xarray's `merge` does."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.levels import same_values
from cubetally.dataset.alignment import Aligner
from cubetally.dataset.coordinates import counterpart, shared_name
from cubetally.errors import BadFile, UserError

Measure = Callable[[str], Variable]


def joined(datasets: Sequence[Dataset]) -> Dataset:
    """One dataset with the variables of all, on the dimensions of the first. Of equal names, the earliest wins."""
    ds = datasets[0]
    for other in datasets[1:]:
        ds = _join_two(ds, other)
    return ds


def _join_two(ds: Dataset, other: Dataset) -> Dataset:
    aligner = Aligner(other, ds)
    added, unusable = {}, {}
    for name, variable in other.variables.items():
        own = counterpart(ds, other, name) if variable.role == "coordinate" else ds.find(name)
        if own is None and name not in ds.unusable:
            try:
                added[name] = _aligned(aligner, variable, ds, other)
            except BadFile:
                raise
            except UserError as error:
                unusable[name] = str(error)  # which matters only if the table uses it
        elif own is not None and _scalars_differ(own, variable):
            unusable[name] = f"it differs from the '{name}' of {other.path}, which this file is joined with."
    unusable |= {name: why for name, why in other.unusable.items() if ds.find(name) is None and name not in added}
    aliases = {shared_name(other, name): name for name in added if shared_name(other, name) != name}
    aliases |= {
        name: own.name
        for name, variable in other.variables.items()
        if variable.role == "coordinate" and ds.find(name) is None and (own := ds.find(shared_name(other, name)))
    }
    measures: dict[str, Measure] = {
        kind: partial(_measure, kind, ds, other, aligner, added=set(added)) for kind in (*ds.measures, *other.measures)
    }
    return replace(
        ds,
        variables={**ds.variables, **added},
        aliases=aliases | ds.aliases,
        unusable=unusable | ds.unusable,
        measures=measures,
    )


def _scalars_differ(own: Variable, other: Variable) -> bool:
    are_scalars = other.role == "coordinate" and not own.dims and not other.dims
    return are_scalars and not same_values(own.read(), own.meta, other.read(), other.meta)


def _aligned(aligner: Aligner, variable: Variable, ds: Dataset, other: Dataset) -> Variable:
    aligned = aligner.align(variable)
    if aligned.matched is not None and not aligned.matched.read().data.all():
        raise UserError(f"{other.path} holds it on other coordinates than those of {ds.path}.")
    return aligned.variable


def _measure(kind: str, ds: Dataset, other: Dataset, aligner: Aligner, variable: str, *, added: set[str]) -> Variable:
    """The cell measure of a variable, from the file that the variable came from if that has one."""
    if kind not in other.measures or (variable not in added and kind in ds.measures):
        return ds.measures[kind](variable)
    return _aligned(aligner, other.measures[kind](variable), ds, other)
