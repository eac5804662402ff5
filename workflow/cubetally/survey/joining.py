"""One cube from files that hold different variables on the same coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from cubetally.attachments.aligning import Aligner, counterpart, shared_name
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field
from cubetally.cf.levels import same_values
from cubetally.errors import BadFile, UserError

Measure = Callable[[str], Field]


def joined(cubes: Sequence[Cube]) -> Cube:
    """On the dimensions of the first. A name that several hold is that of the earliest."""
    cube = cubes[0]
    for other in cubes[1:]:
        cube = _with(cube, other)
    return cube


def _with(cube: Cube, other: Cube) -> Cube:
    aligner = Aligner(other, cube)
    added, unusable = {}, {}
    for name, field in other.fields.items():
        own = counterpart(cube, other, name) if field.role == "coordinate" else cube.find(name)
        if own is None and name not in cube.unusable:
            try:
                added[name] = _aligned(aligner, field, cube, other)
            except BadFile:
                raise
            except UserError as error:
                unusable[name] = str(error)  # which matters only if the table uses it
        elif own is not None and _scalars_differ(own, field):
            unusable[name] = f"it differs from the '{name}' of {other.path}, which this file is joined with."
    unusable |= {name: why for name, why in other.unusable.items() if cube.find(name) is None and name not in added}
    aliases = {shared_name(other, name): name for name in added if shared_name(other, name) != name}
    aliases |= {
        name: own.name
        for name, field in other.fields.items()
        if field.role == "coordinate" and cube.find(name) is None and (own := cube.find(shared_name(other, name)))
    }
    measures: dict[str, Measure] = {
        kind: partial(_measure, kind, cube, other, aligner, set(added)) for kind in (*cube.measures, *other.measures)
    }
    return replace(
        cube,
        fields={**cube.fields, **added},
        aliases=aliases | cube.aliases,
        unusable=unusable | cube.unusable,
        measures=measures,
    )


def _scalars_differ(own: Field, other: Field) -> bool:
    are_scalars = other.role == "coordinate" and not own.dims and not other.dims
    return are_scalars and not same_values(own.read(), own.traits, other.read(), other.traits)


def _aligned(aligner: Aligner, field: Field, cube: Cube, other: Cube) -> Field:
    aligned = aligner.align(field)
    if aligned.matched is not None and not aligned.matched.read().data.all():
        raise UserError(f"{other.path} holds it on other coordinates than those of {cube.path}.")
    return aligned.field


def _measure(kind: str, cube: Cube, other: Cube, aligner: Aligner, added: set[str], variable: str) -> Field:
    if kind not in other.measures or (variable not in added and kind in cube.measures):
        return cube.measures[kind](variable)
    return _aligned(aligner, other.measures[kind](variable), cube, other)
