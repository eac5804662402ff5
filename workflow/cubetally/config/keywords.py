"""A config from the keywords of one call, and its messages reworded for that call."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from typing import Any

import numpy as np

from cubetally.config import models
from cubetally.config.yaml_aliases import require_few_repeats
from cubetally.errors import BadFile, UserError, unknown

DATASET, TABLE = "data", "table"  # their names in the config
TOP_KEYS = ("groupings", "memory_mb")
_PLACES = {
    rf"under datasets\.{DATASET}\b": "in the call",
    rf"\b(tables\.{TABLE}|datasets\.{DATASET})(\.(?=\w)|: |, )": "",
    rf"\btables\.{TABLE}\b": "the table",
    rf"\bdatasets\.{DATASET}\b": "the dataset",
}


def config_of(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """A config with one dataset and one table. Each keyword goes where its key belongs; None counts as absent."""
    require_few_repeats(keywords, "the call")
    top: dict[str, Any] = {}
    dataset: dict[str, Any] = {}
    table: dict[str, Any] = {}
    sections = dict.fromkeys(models.TableSection.config_keys(), table) | dict.fromkeys(TOP_KEYS, top)
    sections |= dict.fromkeys(models.DatasetSection.config_keys(), dataset)
    del sections["from"]
    for key, value in keywords.items():
        if key not in sections:
            raise UserError(unknown("keyword", key, sections))
        if value is not None:
            sections[key][key] = plain(value)
    groupings = {"groupings": top.pop("groupings")} if "groupings" in top else {}
    return {**top, "datasets": {DATASET: dataset}, **groupings, "tables": {TABLE: table}}


def reworded(message: str) -> str:
    """The message without the names that `config_of` made up."""
    for pattern, words in _PLACES.items():
        message = re.sub(pattern, words, message)
    return message.replace("the config has", "the call has")


@contextmanager
def rewording_errors() -> Iterator[None]:
    """Raise each UserError `reworded`."""
    try:
        yield
    except UserError as error:
        if isinstance(error, BadFile) or (message := reworded(str(error))) == str(error):
            raise
        raise UserError(message) from None


def plain(value: Any) -> Any:
    """Python's and NumPy's ways to write a value, as YAML would give it. A slice is a range."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, slice):
        if value.step is not None:
            raise UserError("select: a slice cannot have a step. List the values, or select on a part of the time.")
        return {"min": plain(value.start), "max": plain(value.stop)}
    if hasattr(value, "__fspath__"):
        return value.__fspath__()
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        value = np.asarray(value)[()]
    if isinstance(value, np.datetime64):
        return str(value.astype("M8[us]") if np.datetime_data(value.dtype)[0] == "ns" else value)
    if isinstance(value, np.float32):
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, date) or hasattr(value, "calendar"):
        return value.isoformat()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    return value
