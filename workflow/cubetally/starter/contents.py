"""What a dataset holds, in the lines of a comment."""

from collections.abc import Iterator, Sequence
from textwrap import shorten

import numpy as np

from cubetally.cf.field import Field
from cubetally.cf.selection import extent
from cubetally.errors import counted, listing
from cubetally.expressions.values import Values
from cubetally.starter.dataset import Dataset

MOST_LINES = 30
LONGEST_TEXT = 70


def contents(dataset: Dataset) -> Iterator[str]:
    coordinates = {
        name: field
        for cube in reversed(dataset.kinds)
        for name, field in cube.fields.items()
        if field.role == "coordinate"
    }
    aliases = {name: alias for cube in dataset.kinds for alias, name in cube.aliases.items() if alias != name}
    if coordinates:
        yield "Coordinates:"
        yield from _aligned(
            [
                (f"{name} (or {aliases[name]})" if name in aliases else name, _along(field), _range(dataset, field))
                for name, field in sorted(coordinates.items(), key=lambda item: not item[1].dims)
            ]
        )
    variables = sorted(dataset.variables.values(), key=lambda field: not field.dims)
    sizes = {dim: size for field in reversed(variables) for dim, size in zip(field.dims, field.shape, strict=True)}
    shape = listing(f"{dim} {size:,}" for dim, size in sizes.items())
    each = " in one file" * (len(dataset.paths) > 1)
    yield f"{counted(len(variables), 'variable')}{f' (lengths{each}: {shape})' * bool(sizes)}:"
    titles = {name: shorten(found.title, LONGEST_TEXT, placeholder=" ...") for name, found in dataset.probes.items()}
    yield from _aligned(
        [(each.name, _along(each), each.traits.units or "", titles.get(each.name, "")) for each in variables]
    )


def _along(field: Field) -> str:
    return f"[{', '.join(field.dims)}]"


def _range(dataset: Dataset, field: Field) -> str:
    """Over all files. A name may be of another kind in some, and those are left out."""
    found = (facts.coordinates.get(field.name) for facts in dataset.facts.values())
    distinct = {each.digest: each for each in found if each and each.low is not None}.values()
    ends = (each.flat() if each.data else Values(np.array([each.low, each.high])) for each in distinct)
    fitting = (values for values in ends if (values.data.dtype.kind == "U") == (field.traits.kind == "text"))
    text = shorten(extent((values, field.traits) for values in fitting), LONGEST_TEXT, placeholder=" ...")
    is_usual = field.traits.calendar in (None, "standard", "proleptic_gregorian")
    return text.replace("T00:00:00", "") + ("" if is_usual else f" ({field.traits.calendar} calendar)")


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    shown = rows[:MOST_LINES]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        yield "   " + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True) if width)
    if len(rows) > len(shown):
        yield f"Also: {listing((row[0] for row in rows[MOST_LINES:]), 200)}."
