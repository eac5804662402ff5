"""Text files as editors and spreadsheets save them."""

import codecs
import re
from collections.abc import Callable
from typing import BinaryIO

from cubetally.errors import UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: str, opener: Callable[[str], BinaryIO] = lambda path: open(path, "rb")) -> str:  # noqa: SIM115
    """The content, with no byte order mark, and with every line ending in a bare newline."""
    try:
        with opener(path) as file:
            start = file.read(4096)
            encoding = _encoding(start)
            if start.startswith(_WORKBOOKS):
                raise UserError(f"{path}: this is a workbook or a zip archive, not text. Save it as CSV (UTF-8).")
            if encoding == "utf-8" and (b"\0" in start or start.startswith(b"\x1f\x8b")):
                raise UserError(f"{path}: this is a binary or compressed file, not text.")
            content = start + file.read()
    except OSError as error:
        raise UserError(f"{path}: cannot read it: {error.strerror}.") from None
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        text = _western(content) if encoding == "utf-8" else ""
        if not text:
            line = content.count(b"\n", 0, error.start) + 1
            raise UserError(f"{path}, line {line}: cannot tell the text's encoding. Save it as UTF-8.") from None
    text = re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "").rstrip("\0\x1a"))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}: there is a NUL character, so the file is damaged. Save it again.")
    return text


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if re.match(rb"(?:[\t-~]\0){2}", start):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?:\0[\t-~]){2}", start) else "utf-8"


def _western(content: bytes) -> str:
    """What Windows saves in Western Europe and the Americas. Empty for other scripts, and for damaged UTF-8."""
    if re.search(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]", content):
        return ""
    try:
        return content.decode("cp1252")
    except UnicodeDecodeError:
        return ""
