"""config/README.md and the JSON schema say what the models do."""

import json
import re
from typing import get_args

import jsonschema
import pytest
import yaml

from cubetally import limits
from cubetally.config import models
from cubetally.config.document import read_config
from cubetally.config.label_patterns import DIRECTIVES
from cubetally.config.loading import load_settings
from cubetally.config.naming import PERIODS, TIME_PARTS
from cubetally.config.schema import schema_text
from cubetally.expressions.tree import FUNCTIONS
from cubetally.statistics.registry import STATISTICS
from support.workspace import PROJECT, one_table

MANUAL = (PROJECT / "config/README.md").read_text(encoding="utf-8")
SCHEMA = json.loads((PROJECT / "workflow/schemas/config.schema.json").read_text())


def section(heading):
    return re.split(r"\n#+ ", MANUAL.partition(f"# {heading}\n")[2])[0]


def choices(annotation):
    if isinstance(annotation, str | int):
        return [annotation]
    return [choice for argument in get_args(annotation) for choice in choices(argument)]


@pytest.mark.parametrize("model", models.Section.__subclasses__())
def test_the_manual_has_every_key_with_its_default_and_choices(model):
    text = section("Top level" if model is models.Config else model.__name__.removesuffix("Section"))
    rows = {row[1]: row for row in re.finditer(r"^\| `(\w+)` \|([^|]*)\|.*", text, re.MULTILINE)}
    assert sorted(rows) == sorted(model.config_keys())
    for key, field in zip(model.config_keys(), model.model_fields.values(), strict=True):
        default = None if field.is_required() or field.default_factory else field.default or None
        assert yaml.safe_load(rows[key][2].strip("` ")) == default, key
        assert all(f"`{choice}`" in rows[key][0] for choice in choices(field.annotation)), key


def test_the_manual_has_every_function_part_and_limit():
    assert all(f"`{name}`" in section("Expressions") for name in [*FUNCTIONS, *STATISTICS])
    assert re.findall(r"`time\.(\w+)`", section("Keys")) == [*TIME_PARTS, *PERIODS]
    assert set(re.findall(r"%(\w)", section("Labels"))) == set(DIRECTIVES)
    stated = [float(number.replace(",", "")) for number in re.findall(r"\| ([\d,.]+) \|", section("Limits"))]
    assert sorted(stated) == sorted(value for name, value in vars(limits).items() if name.isupper())


@pytest.mark.parametrize(
    "text",
    [(PROJECT / "config/config.yaml").read_text(), *re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)],
    ids=lambda text: str(len(text)),
)
def test_examples_load_and_fit_the_schema(text, tmp_path):
    (tmp_path / "my.yaml").write_text(text)
    raw = read_config(tmp_path / "my.yaml")
    settings = load_settings(raw)
    assert settings.tables.keys() == raw["tables"].keys()
    jsonschema.validate(raw, SCHEMA)
    jsonschema.validate(settings.resolved, SCHEMA)


def test_the_schema_is_current():
    remedy = "python -m cubetally.config.schema > workflow/schemas/config.schema.json"
    assert json.loads(schema_text()) == SCHEMA, remedy


@pytest.mark.parametrize("table", [{"selct": {}}, {"formats": ["xls"]}, {"select": {"x": {"mn": 1}}}])
def test_the_schema_refuses_mistakes(table):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(one_table(table), SCHEMA)
