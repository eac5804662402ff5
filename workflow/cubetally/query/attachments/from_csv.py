"""A column of a CSV file, matched on coordinates or labels."""

from functools import lru_cache

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta, in_memory
from cubetally.config.naming import PERIODS, split_part
from cubetally.config.specs import CsvAttachment
from cubetally.dataset.alignment import matched_on
from cubetally.dataset.indexing import RowIndex, dimension_order, factorised
from cubetally.dataset.reindexing import Aligned, Indexer, key_by_value, reindexed
from cubetally.dataset.sheets import NO_VALUE, Sheet, numbers_of, read_rows
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.query.attachments.paths import file_version
from cubetally.query.comparison import period

IndexedColumn = tuple[Variable, list[tuple[np.ndarray, VariableMeta]], RowIndex]  # with its keys' levels and rows


def csv_column(path: str, spec: CsvAttachment, ds: Dataset) -> Aligned:
    """The column's value for each cell of `ds`."""
    wanted = [matched_on(ds, name) for name in spec.match]
    variable, keys, index = _indexed_column(path, file_version(path), spec, tuple(found.meta.kind for found in wanted))
    links = tuple(key_by_value(found, *key, path, ds.path) for found, key in zip(wanted, keys, strict=True))
    return reindexed(variable, [Indexer(variable.dims, links, index)], dimension_order(ds), path)


@lru_cache(maxsize=8)
def _indexed_column(path: str, version: tuple[int, ...], spec: CsvAttachment, kinds: tuple[str, ...]) -> IndexedColumn:
    sheet = read_rows(path, [spec.column])
    # `time.month` may be headed `month`, as in the tables that we write.
    headers = [part if part and name.lower() not in sheet.names else name for name, part in _with_parts(spec.match)]
    headers = list(spec.headers or headers)
    keys = [_key(sheet, header, kind) for header, kind in zip(headers, kinds, strict=True)]
    levels, codes = zip(*(factorised(values) for values, _ in keys), strict=True)
    values, meta = _column(sheet, spec.column)
    cells = [None if missing else cell for cell, missing in zip(values.data.tolist(), values.missing(), strict=True)]
    firsts: dict[tuple[int, ...], int] = {}
    for row, key in enumerate(zip(*(column.tolist() for column in codes), strict=True)):
        is_whole = all(code < len(found) for code, found in zip(key, levels, strict=True))
        if is_whole and cells[first := firsts.setdefault(key, row)] != cells[row]:
            raise UserError(
                f"{path}: lines {sheet.lines[first]} and {sheet.lines[row]} have the same {', '.join(headers)} but "
                f"differ in '{spec.column}'. Remove one, or add the column that tells them apart to `match`."
            )
    rows = np.array(list(firsts.values()), np.intp)
    variable = in_memory(spec.column, ("row",), values.rearranged(lambda array: array[rows]), meta, "other")
    index = RowIndex([column[rows] for column in codes], list(map(len, levels)))
    return variable, [(found, own) for found, (_, own) in zip(levels, keys, strict=True)], index


def _with_parts(names: tuple[str, ...]) -> list[tuple[str, str | None]]:
    parts = zip(names, map(split_part, names), strict=True)
    return [(name, whole if part in PERIODS else part) for name, (whole, part) in parts]


def _key(sheet: Sheet, header: str, kind: str) -> tuple[Values, VariableMeta]:
    """A column to match on, read as the kind of value that it will be compared with."""
    texts = sheet.texts(header)
    if kind == "text":
        return Values(np.array(texts, str)), VariableMeta("text")
    if kind != "time":
        return _numbers(sheet.numbers(header))
    meta = VariableMeta("time")
    places = (f"{sheet.path}, line {line}" for line in sheet.lines)
    starts = [period(text, meta, place)[0] if text else 0 for text, place in zip(texts, places, strict=True)]
    return Values(np.array(starts, np.int64), np.array(texts) == ""), meta


def _column(sheet: Sheet, header: str) -> tuple[Values, VariableMeta]:
    """Where most cells are numbers, all must be: "1 200 m" is a slip, not a name. Codes such as 007 are text."""
    texts = sheet.texts(header)
    filled = [text for text in texts if text.lower() not in NO_VALUE]
    plain = sum(number is not None for number in numbers_of(filled, sheet.separator))
    if 2 * plain >= len(filled) and not any(text[0] == "0" and text[1:2].isdigit() for text in filled):
        return _numbers(sheet.numbers(header))
    data = np.array(texts, str)
    return Values(data, data == ""), VariableMeta("text")


def _numbers(numbers: list[int | float | None]) -> tuple[Values, VariableMeta]:
    if all(number is None or (isinstance(number, int) and abs(number) < 2**63) for number in numbers):
        mask = np.array([number is None for number in numbers])
        data = np.array([number or 0 for number in numbers], np.int64)
        return Values(data, mask if mask.any() else None), VariableMeta("integer")
    return Values(np.array(numbers, np.float64)), VariableMeta("float")
