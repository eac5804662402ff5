"""Checks the numbers that `Samples` and its loader are given."""

from numbers import Integral

from cubetally.errors import UserError


def whole_number(name: str, value: object, least: int) -> int:
    """The argument `name` as an int. Anything but a whole number from `least` up is refused."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name}: expected a whole number from {least} up, not {value!r}.")
    return int(value)
