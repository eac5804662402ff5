"""The config's JSON schema, for editors. `python -m cubetally.config.schema` prints it."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from cubetally.config.models import Config


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().model_schema(schema)
        for name, field in schema["cls"].model_fields.items():
            if text := _docstrings(schema["cls"]).get(name):
                found["properties"][field.alias or name]["description"] = text
        return found

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def _docstrings(model: type) -> dict[str, str]:
    """The docstring under each field. Pydantic can find these itself, but then at each start of every run."""
    own = (base for base in reversed(model.__mro__) if base.__module__ == Config.__module__)
    lines = (line for base in own for line in ast.parse(inspect.getsource(base)).body[0].body)  # type: ignore[attr-defined]
    return {
        ast.unparse(field.target): inspect.cleandoc(ast.literal_eval(below.value))
        for field, below in pairwise(lines)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def schema_text() -> str:
    """The schema as JSON."""
    schema = {"$schema": _Generator.schema_dialect, **Config.model_json_schema(schema_generator=_Generator)}
    return json.dumps(schema, indent=2)


if __name__ == "__main__":
    print(schema_text())
