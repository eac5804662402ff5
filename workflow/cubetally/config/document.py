"""Reads a config file as its author meant it.

Plain YAML 1.1, which Snakemake reads, takes `NO` for false, `010` for 8, `12:30` for 750 and `1.10` for 1.1,
and keeps only the last of two equal keys.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from cubetally.config.text_files import read_text
from cubetally.config.urls import without_secrets
from cubetally.config.yaml_aliases import require_few_repeats
from cubetally.errors import UserError

_TAG = "tag:yaml.org,2002:"
_TEMPLATE_KEY = "__use_yte__"
_QUOTE_IT = "Put a value in quotes if it starts with * { [ ` % @ or !, or holds a colon and a space."
_REMEDIES = {
    "'\\t'": "Indent with spaces, not tabs.",
    "escape": "Put text with backslashes in single quotes.",
    "another document": "Remove the line `---`.",
    "<block mapping start>": "Keys of one level need the same indentation.",
}


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        require_few_repeats(node)  # merge keys are written out as they are constructed
        return super().construct_document(node)

    def construct_as_typed(self, node: yaml.ScalarNode) -> Any:
        """Text stays text unless its value would be written the same way. Where a number is needed, text serves."""
        typed = node.value
        if typed.lower() in ("true", "false"):
            return typed.lower() == "true"
        if re.fullmatch(r"-?(?:0|[1-9][0-9]{0,99})|0x[0-9a-fA-F]{1,99}", typed):
            return int(typed, 0)
        if typed.lower().endswith((".inf", ".nan")):
            return self.construct_yaml_float(node)
        return float(typed) if re.fullmatch(r"-?[0-9]+\.[0-9]+", typed) and repr(float(typed)) == typed else typed

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        if node.flow_style:
            node.value = _rejoined(node.value)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in lines:
                    problem = f"the key '{key.value}' is on line {lines[key.value]} too. Keep one, or rename it."
                    raise UserError(f"line {key.start_mark.line + 1}: {problem}")
                lines[key.value] = key.start_mark.line + 1
                key.tag = _TAG + "str"
        return node


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(_TAG + _kind, _Loader.construct_as_typed)


def _rejoined(pairs: list[tuple[yaml.Node, yaml.Node]]) -> list[tuple[yaml.Node, yaml.Node]]:
    """To YAML, `{p: quantile(x, 0.9)}` has a second key, `0.9)`, without a value."""
    joined: list[tuple[yaml.Node, yaml.Node]] = []
    for key, value in pairs:
        last = joined[-1][1] if joined else None
        is_open = isinstance(last, yaml.ScalarNode) and last.value.count("(") > last.value.count(")")
        if last and is_open and isinstance(key, yaml.ScalarNode) and value.value == "":
            last.value += f", {key.value}"
        else:
            joined.append((key, value))
    return joined


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The content of a YAML or JSON file, for `load_settings`."""
    content = parse_value(read_text(os.fspath(path)), os.fspath(path))
    if not isinstance(content, dict):
        raise UserError(
            f"{path}: this is not a config, which has keys such as `datasets:`. `cubetally init` writes one."
        )
    return content


def parse_value(text: str, origin: str) -> Any:
    """What YAML or JSON text says. `origin` names the text in errors."""
    try:
        return _parsed(text)
    except UserError as error:
        raise UserError(f"{origin}, {error}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{origin}{_syntax_problem(error)}") from None
    except RecursionError:
        raise UserError(f"{origin}: the config is nested too deeply.") from None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError:
        return yaml.load(text, _Loader)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise UserError(f"key '{key}': it is given twice. Keep one, or rename it.")
        content[key] = value
    return content


def _syntax_problem(error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f": not valid YAML: {str(error).splitlines()[0]}."
    problem, mark = str(error.problem), error.problem_mark
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in problem), _QUOTE_IT)
    return f", line {mark.line + 1}: not valid YAML: {problem}. {remedy}\n{_snippet(mark)}"


def _snippet(mark: yaml.Mark) -> str:
    """The line at fault. The library may cut it anywhere, so one with a URL, which may be secret, is shown our way."""
    line = "".join((mark.buffer or "").splitlines()[mark.line : mark.line + 1])
    return str(mark.get_snippet()) if without_secrets(line) == line else f"    {without_secrets(line).strip()}"


def reread(config: Mapping[str, Any], paths: Iterable[str | os.PathLike[str]]) -> dict[str, Any]:
    """Snakemake's `config`, with what it took from these files read again by `read_config`.

    What came from elsewhere, such as `--config`, stays as it is.
    """
    require_few_repeats(config)
    plain: dict[str, Any] = {}
    meant: dict[str, Any] = {}
    for path in paths:
        content = _as_snakemake_reads(path)
        # The file may be a template, or belong to a workflow that uses this one as a module.
        if isinstance(content, dict) and _TEMPLATE_KEY not in content and content.keys() & config.keys():
            plain, meant = _merged(plain, content), _merged(meant, read_config(path))
    return _restored(dict(config), plain, meant)


def _as_snakemake_reads(path: str | os.PathLike[str]) -> Any:
    """None for what cannot be read again, as a pipe cannot."""
    try:
        text = read_text(os.fspath(path)) if os.path.isfile(path) else ""
        try:
            return json.loads(text)
        except ValueError:
            return yaml.safe_load(text)
    except yaml.YAMLError:
        return None


def _merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}


def _restored(given: Any, plain: Any, meant: Any) -> Any:
    if given == plain:
        return meant
    if not (isinstance(given, dict) and isinstance(plain, dict) and isinstance(meant, dict)):
        return given
    # Keys that YAML has misread have other names in `meant`, and only there.
    kept = {key: value for key, value in meant.items() if key in given or key not in plain}
    changed = {key: value for key, value in given.items() if key not in plain or value != plain[key]}
    return kept | {key: _restored(value, plain.get(key), meant.get(key)) for key, value in changed.items()}
