"""The types of single config values, and what YAML may have made of them."""

import math
import re
from contextlib import suppress
from datetime import date
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, PlainValidator

from cubetally.errors import UserError
from cubetally.expressions.durations import parse_duration
from cubetally.limits import NAME_BYTES

T = TypeVar("T")


def described(value: Any) -> str:
    """A config value as a message calls it."""
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return str(value).lower()
    return "a mapping" if isinstance(value, dict) else "a list" if isinstance(value, list) else f"'{value}'"


def _scalar(value: Any, wanted: str = "a number, a date or text") -> int | float | str:
    if isinstance(value, bool):
        raise ValueError(
            f"expected {wanted}, not {described(value)}. YAML reads yes, no, on, off, true and false that way "
            "unless they are in quotes."
        )
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("NaN equals nothing, so it cannot be used here.")
    if not isinstance(value, int | float | str):
        hint = " Put text that starts with { in quotes." if isinstance(value, dict) else ""
        raise ValueError(f"expected {wanted}, not {described(value)}.{hint}")
    return value


def _text(value: Any) -> str:
    text = str(value if isinstance(value, PurePath) else _scalar(value, "text")).strip()
    if not text:
        raise ValueError("this is empty. Give a value, or remove the key.")
    if "\0" in text:
        raise ValueError("this holds a NUL character. Put text with backslashes in single quotes.")
    return text


def _number(value: Any) -> int | float:
    """A number, also from text, since YAML leaves `1e20` as text."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    raise ValueError(f"expected a number without a unit, not {described(value)}.")


def _attribute(value: Any) -> Any:
    """Text, a number, a list of numbers, or False."""
    if value is False or (isinstance(value, float) and math.isnan(value)):
        return value
    if isinstance(value, list):
        return [_number(item) for item in value]
    return _scalar(value, "text, numbers, or false to remove the attribute")


def _whole(value: Any) -> int:
    number = _number(value)
    if not 1 <= number < 2**63 or number % 1:
        raise ValueError(f"expected a whole number from 1 up, not {described(value)}.")
    return int(number)


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", name) or len(name.encode()) > NAME_BYTES:
        raise ValueError(
            f"this name becomes a file name, so use up to {NAME_BYTES} letters, digits and _ . + -, "
            "and start with a letter or digit."
        )
    return name


def _duration(value: Any) -> str:
    text = _text(value)
    try:
        parse_duration(text)
    except UserError as error:
        raise ValueError(str(error)) from None
    return text


def _month(number: int) -> int:
    if number > 12:
        raise ValueError(f"expected a month from 1 to 12, not {number}.")
    return number


def _odd(number: int) -> int:
    if number % 2 == 0:
        raise ValueError(f"a window is centred on its row, so give an odd number, not {number}.")
    return number


def _share(value: Any) -> float:
    if not 0 <= (number := _number(value)) <= 1:
        raise ValueError(f"expected a share from 0 to 1, such as 0.8, not {described(value)}.")
    return float(number)


def listed(value: Any) -> list[Any]:
    """The value as a list, of one item if it is no list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def lower_case(value: Any) -> Any:
    """Text in lower case, and any other value as it is."""
    return value.strip().lower() if isinstance(value, str) else value


def distinct(items: list[T]) -> list[T]:
    """The items, unless one is listed twice."""
    for place, item in enumerate(items):
        if item in items[:place]:
            raise ValueError(f"'{item}' is listed twice.")
    return items


def filled(items: T) -> T:
    """The list or mapping, unless it is empty."""
    if not items:
        raise ValueError("this is empty. Give at least one entry.")
    return items


if TYPE_CHECKING:
    OneOrMore = list
else:

    class OneOrMore:
        """A list, of which a single item may be written without brackets."""

        def __class_getitem__(cls, item):
            return Annotated[list[item], BeforeValidator(listed, json_schema_input_type=item | list[item])]


Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float)]
FileName = Annotated[Text, AfterValidator(_file_name)]
Names = Annotated[OneOrMore[Text], AfterValidator(distinct)]
Value = Annotated[Any, PlainValidator(lambda value: _scalar(value), json_schema_input_type=str | float)]
Number = Annotated[Any, PlainValidator(_number, json_schema_input_type=str | float)]
Attribute = Annotated[Any, PlainValidator(_attribute, json_schema_input_type=str | float | bool | list[str | float])]
Whole = Annotated[int, BeforeValidator(_whole, json_schema_input_type=str | int)]
Odd = Annotated[Whole, AfterValidator(_odd)]
Month = Annotated[Whole, AfterValidator(_month)]
Share = Annotated[float, BeforeValidator(_share, json_schema_input_type=str | float)]
DurationText = Annotated[str, BeforeValidator(_duration, json_schema_input_type=str)]
