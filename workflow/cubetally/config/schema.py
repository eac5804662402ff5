"""The config's JSON schema, for editors. `python -m cubetally.config.schema` prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from cubetally.config.models import Config


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def schema_text() -> str:
    schema = {"$schema": _Generator.schema_dialect, **Config.model_json_schema(schema_generator=_Generator)}
    return json.dumps(schema, indent=2)


if __name__ == "__main__":
    print(schema_text())
