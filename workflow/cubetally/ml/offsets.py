"""The `steps` of a sample: for each group, how far its steps lie from the sample's own position."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from numbers import Integral
from typing import Any

import numpy as np

from cubetally.errors import UserError
from cubetally.expressions.durations import Duration, parse_duration

STATIC, TIME = "static", "time"  # a sample's further keys
MOST_STEPS = 10**9

Offset = int | Duration  # an int counts steps
Groups = dict[str, list[Offset]]


def parse_steps(steps: object) -> Groups:
    """The argument `steps`, checked. A group may give one offset in place of a list."""
    if not isinstance(steps, Mapping) or not steps:
        raise UserError('steps: expected offsets for each group, as in {"inputs": ["-6h", "0h"], "targets": ["24h"]}.')
    groups = {}
    for name, given in steps.items():
        if not isinstance(name, str) or name in (STATIC, TIME):
            raise UserError(f"steps: a group cannot be called {name!r}. Give it a name other than {STATIC} or {TIME}.")
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not listed:
            raise UserError(f"steps.{name}: this is empty. List its offsets, or leave it out.")
        try:
            groups[name] = [_offset(each) for each in listed]
        except UserError as error:
            raise UserError(f"steps.{name}: {error}") from None
    return groups


def _offset(given: Any) -> Offset:
    if isinstance(given, str):
        return parse_duration(given)
    if isinstance(given, timedelta):
        return Duration(given // timedelta(microseconds=1))
    if isinstance(given, np.timedelta64) and not np.isnat(given):
        if np.datetime_data(given.dtype)[0] in ("Y", "M"):
            return Duration(months=int(given / np.timedelta64(1, "M")))
        return Duration(int(given / np.timedelta64(1, "us")))
    if isinstance(given, bool | np.timedelta64) or not isinstance(given, Integral) or abs(int(given)) > MOST_STEPS:
        raise UserError(f"expected a duration such as '6h' or a whole number of steps, not {given!r}.")
    return int(given)


def spelt(offset: Offset) -> str:
    """An offset with its sign, for names and messages: "+6h", "-1" or "0"."""
    if not offset:
        return "0"
    return str(offset) if str(offset).startswith("-") else f"+{offset}"
