"""Words the mistakes in a config, among them those that Pydantic finds."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from cubetally.config.fields import described
from cubetally.config.models import FORM, UnknownKeys
from cubetally.errors import UserError, unknown

PROBLEMS_SHOWN = 20
_WANTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a mapping, as in {key: value}",
    "list_type": "a list, as in [a, b]",
    "model_type": "a mapping, as in {key: value}",
    "string_type": "text",
}


def refusal(problems: Sequence[str]) -> UserError:
    """One error that lists the problems."""
    if len(problems) == 1:
        return UserError(problems[0])
    shown = "".join(f"\n- {problem}" for problem in problems[:PROBLEMS_SHOWN])
    more = "\n- ..." if len(problems) > PROBLEMS_SHOWN else ""
    return UserError(f"the config has {len(problems)} mistakes:{shown}{more}")


def explained(error: ValidationError) -> list[str]:
    """Each problem that Pydantic found, after its place in the config."""
    return [f"{_place(found['loc'])}: {problem}" for found in error.errors() for problem in _problems(found)]


def _place(steps: Sequence[int | str]) -> str:
    """Positions in lists are left out, for a single item may have been written without one."""
    keys = [step for step in steps if isinstance(step, str) and step != "[key]" and not step.startswith(FORM)]
    return ".".join(keys) or "config"


def _problems(found: Any) -> Iterator[str]:
    kind, given, context = found["type"], found["input"], found.get("ctx", {})
    if kind == "value_error":
        cause = context["error"]
        yield from cause.args if isinstance(cause, UnknownKeys) else [str(cause)]
    elif kind == "literal_error":
        yield unknown(
            "value", described(given).strip("'"), re.findall(r"\w+", context["expected"].replace(" or ", " "))
        )
    elif kind == "missing":
        yield "this key is required."
    elif kind == "too_short":
        yield f"give at least {context['min_length']} entries."
    elif kind in _WANTED:
        yield f"expected {_WANTED[kind]}, not {described(given)}."
    else:
        yield f"{found['msg']}."
