"""Refuses a config that multiplies itself. Nested YAML aliases, or lists that share their items, grow exponentially."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import yaml

from cubetally import limits
from cubetally.errors import UserError

CHARACTERS_PER_VALUE = 100  # a longer text counts as several values


def require_few_repeats(content: Any, place: str = "the config") -> None:
    """Raises a UserError if writing out all that is shared would add too many values. Each is visited only once.

    `content` is plain data, or YAML's nodes.
    """
    sizes: dict[int, tuple[Any, int | None]] = {}  # by id, with the object so that the id stays its own
    repeated = 0

    def size_of(value: Any) -> int:
        nonlocal repeated
        if id(value) in sizes:
            if (size := sizes[id(value)][1]) is None:
                raise UserError(f"{place} contains itself. Remove the alias that stands inside its own anchor.")
            if (repeated := repeated + size) > limits.REPEATED_VALUES:
                raise UserError(
                    f"{place} repeats more than {limits.REPEATED_VALUES:,} values through aliases, which is the "
                    "limit. Nest fewer aliases, and give long lists as ranges."
                )
            return size
        if (parts := _parts(value)) is None:
            return 1 + len(value) // CHARACTERS_PER_VALUE if isinstance(value, str) else 1
        sizes[id(value)] = value, None
        size = 1 + sum(map(size_of, parts))
        sizes[id(value)] = value, size
        return size

    try:
        size_of(content)
    except RecursionError:
        raise UserError(f"{place} is nested too deeply.") from None


def _parts(value: Any) -> Iterable[Any] | None:
    """What a container holds; None for a single value."""
    if isinstance(value, yaml.ScalarNode):
        return [value.value]
    if isinstance(value, yaml.Node):
        return value.value
    if isinstance(value, Mapping):
        return chain(value, value.values())
    return value if isinstance(value, list | tuple | set | frozenset) else None
