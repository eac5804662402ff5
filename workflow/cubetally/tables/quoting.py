"""Text as a CSV field that a spreadsheet shows and does not run."""

import re

from cubetally.tables.display import printable

FORMULA = re.compile(r"[\t\r\n]| *[=+\-@]")
NEGATIVE_NUMBER = re.compile(r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# Spreadsheets also split at semicolons and tabs, which would start a new cell within the text.
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^$')
NEEDS_CARE = f"^(?:{FORMULA.pattern})|{NEEDS_QUOTES.pattern}"  # any other text is its own field


def csv_field(text: str) -> str:
    text = printable(text)
    if FORMULA.match(text) and not NEGATIVE_NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def field_text(field: str) -> str:
    """A field as a CSV reader gives it, without the apostrophe that `csv_field` may have added."""
    return field[1:] if field.startswith("'") and FORMULA.match(field, 1) else field
