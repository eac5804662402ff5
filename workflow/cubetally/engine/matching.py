"""Stops the run where a selected cell has no match in an attachment."""

from collections.abc import Sequence

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import lookup
from cubetally.engine.partial import KeyCodes
from cubetally.engine.reduction import reduce_queries
from cubetally.errors import UserError
from cubetally.query.attachments.attaching import Attached
from cubetally.query.binding import BoundQuery
from cubetally.query.terms import Factor, Term, plain_key


def require_matches(queries: Sequence[BoundQuery], attached: Attached, place: str, memory_mb: int) -> None:
    for name, matched in attached.matched.items():
        variable = attached.ds.variables[name]
        coordinates = [found for dim in matched.dims if (found := lookup(attached.ds, dim)) is not None]
        searches = [
            _search(query, variable, matched, coordinates) for query in queries if variable in query.variables()
        ]
        (unmatched,) = reduce_queries([searches], memory_mb)
        if unmatched.pieces:
            where = ", ".join(f"{key.name} = {_first(key)}" for key in unmatched.pieces[0].load().keys)
            raise UserError(
                f"{place}.{name}: {attached.sources[name]} has no match for selected cells of {attached.ds.path}"
                f"{', first at ' + where if where else ''}. Extend the attachment, or narrow the table's `select`."
            )


def _search(query: BoundQuery, variable: Variable, matched: Variable, coordinates: Sequence[Variable]) -> BoundQuery:
    """Its rows are the unmatched cells that the table would use, were it not for the attachment itself."""
    keyed = [_has_key(key) for key in query.keys.values()]
    others = [term for term in (*query.conditions, *keyed) if variable not in term.variables]
    unmatched: Term[np.ndarray] = Term((matched,), lambda values: values.data == 0)
    return BoundQuery((), {}, (), (unmatched, *others), {found.name: plain_key(found) for found in coordinates})


def _has_key(key: Term[Factor]) -> Term[np.ndarray]:
    return Term(key.variables, lambda *values: key.compute(*values).codes >= 0)


def _first(key: KeyCodes) -> object:
    level = key.levels[key.codes[:1]]
    return (stamps.formatted(level) if key.meta.kind == "time" else level)[0]
