"""Stops the run where a selected cell has no match in an attachment."""

from collections.abc import Sequence

import numpy as np

from cubetally.attachments.attaching import Attached
from cubetally.cf import stamps
from cubetally.cf.field import Field
from cubetally.cf.lookup import lookup
from cubetally.engine.partial import KeyCodes
from cubetally.engine.reduction import reduce_sweeps
from cubetally.engine.sweep import Sweep
from cubetally.engine.terms import Factor, Term, plain_key
from cubetally.errors import UserError


def require_matches(sweeps: Sequence[Sweep], attached: Attached, place: str, memory_mb: int) -> None:
    for name, matched in attached.matched.items():
        field = attached.cube.fields[name]
        coordinates = [found for dim in matched.dims if (found := lookup(attached.cube, dim)) is not None]
        searches = [_search(sweep, field, matched, coordinates) for sweep in sweeps if field in sweep.fields()]
        (unmatched,) = reduce_sweeps([searches], memory_mb)
        if unmatched.pieces:
            where = ", ".join(f"{key.name} = {_first(key)}" for key in unmatched.pieces[0].load().keys)
            raise UserError(
                f"{place}.{name}: {attached.sources[name]} has no match for selected cells of {attached.cube.path}"
                f"{', first at ' + where if where else ''}. Extend the attachment, or narrow the table's `select`."
            )


def _search(sweep: Sweep, field: Field, matched: Field, coordinates: Sequence[Field]) -> Sweep:
    """Its rows are the unmatched cells that the table would use, were it not for the attachment itself."""
    keyed = [_has_key(key) for key in sweep.keys.values()]
    others = [term for term in (*sweep.conditions, *keyed) if field not in term.fields]
    unmatched: Term[np.ndarray] = Term((matched,), lambda values: values.data == 0)
    return Sweep((), {}, (), (unmatched, *others), {found.name: plain_key(found) for found in coordinates})


def _has_key(key: Term[Factor]) -> Term[np.ndarray]:
    return Term(key.fields, lambda *values: key.compute(*values).codes >= 0)


def _first(key: KeyCodes) -> object:
    level = key.levels[key.codes[:1]]
    return (stamps.formatted(level) if key.traits.kind == "time" else level)[0]
