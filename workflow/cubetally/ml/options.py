"""The arguments of `Samples` and its loader, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from cubetally.combined.request import Names, Select
from cubetally.errors import UserError
from cubetally.expressions.durations import Duration, parse_duration

STATIC, TIME = "static", "time"  # a sample's further keys
MOST_STEPS = 10**9

Lengths = Mapping[str, int]  # by dimension
Offset = int | Duration  # from a sample's own position to one of its steps. An int counts steps
OffsetGroups = dict[str, list[Offset]]


@dataclass(frozen=True)
class Options:
    """The arguments of `Samples` that say what a sample is."""

    variables: Names
    dim: str
    select: Select
    window: int | None
    steps: OffsetGroups | None
    patch: Lengths | None
    stride: Lengths | int | None
    stack: bool
    with_time: bool
    fill: float | None
    cache_bytes: int

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """The options among a constructor's arguments."""
        plain = ("variables", "select", "window", "patch", "stride", "stack", "with_time", "fill")
        return cls(
            **{name: arguments[name] for name in plain},
            dim=str(arguments["dim"]),
            steps=None if arguments["steps"] is None else _parse_steps(arguments["steps"]),
            cache_bytes=whole_number("cache_mb", arguments["cache_mb"], 0) * 10**6,
        )

    def __post_init__(self) -> None:
        if self.window is not None:
            whole_number("window", self.window, 1)
            if self.steps:
                raise UserError("give `steps` or `window`, not both. A window of 3 has the offsets [0, 1, 2].")
        if self.fill is not None and not isinstance(self.fill, Real):
            raise UserError(f"fill: expected a number, not {self.fill!r}.")


def whole_number(name: str, value: object, least: int) -> int:
    """The argument `name` as an int. Anything but a whole number from `least` up is refused."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name}: expected a whole number from {least} up, not {value!r}.")
    return int(value)


def _parse_steps(steps: object) -> OffsetGroups:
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
