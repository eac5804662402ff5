"""Unpacks the commonest packing, that of ERA5, several times faster than ecCodes does and to the same bits.

It is simple packing with 8 or 16 bits, and neither a bitmap nor a decimal scale. All else is left to ecCodes.
"""

import struct
from typing import NamedTuple

import numpy as np

from cubetally.io.grib.framing import BITMAP, DATA, END, NO_BITMAP, PACKING

LARGEST_EXPONENT = 100  # within which float32 holds each scaled number exactly


class Packing(NamedTuple):
    """A value is `reference + number * 2**exponent`."""

    reference: float
    exponent: int
    bits: int
    numbers: memoryview


def unpacked(message: bytes, size: int) -> np.ndarray | None:
    """The message's `size` values as float32, in their stored order. None if it is packed in another way."""
    packing = _edition_1(memoryview(message)) if message[7] == 1 else _edition_2(memoryview(message), size)
    if not packing or packing.bits not in (8, 16) or abs(packing.exponent) > LARGEST_EXPONENT:
        return None
    is_exact = packing.reference == 0 or 2.0**-LARGEST_EXPONENT < abs(packing.reference) < 2.0**LARGEST_EXPONENT
    if not is_exact or len(packing.numbers) - size * packing.bits // 8 not in (0, 1):
        return None
    values = np.frombuffer(packing.numbers, f">u{packing.bits // 8}", size).astype(np.float32)
    values *= np.float32(2.0**packing.exponent)
    values += np.float32(packing.reference)
    return values


def _signed(field: memoryview) -> int:
    """GRIB's integers have a sign bit and a magnitude."""
    magnitude = int.from_bytes(field) & ~(0x80 << 8 * (len(field) - 1))
    return -magnitude if field[0] & 0x80 else magnitude


def _edition_1(message: memoryview) -> Packing | None:
    if message[15] != 0x80 or _signed(message[34:36]):  # it has no grid, a bitmap, or a decimal scale
        return None
    at = 8 + int.from_bytes(message[8:11])
    section = message[at + int.from_bytes(message[at : at + 3]) : -len(END)]
    if not 11 <= int.from_bytes(section[:3]) == len(section) or section[3] & 0xD0:  # spectral or second-order
        return None
    reference = int.from_bytes(section[7:10]) * 16.0 ** ((section[6] & 0x7F) - 70)  # IBM's format
    return Packing(-reference if section[6] & 0x80 else reference, _signed(section[4:6]), section[10], section[11:])


def _edition_2(message: memoryview, size: int) -> Packing | None:
    sections, at = {}, 16
    while at < len(message) - len(END) and (length := int.from_bytes(message[at : at + 4])):
        sections[message[at + 4]] = message[at : at + length]
        at += length
    section = sections[PACKING]
    if struct.unpack_from(">IH", section, 5) != (size, 0) or sections[BITMAP][5] != NO_BITMAP:
        return None
    if _signed(section[17:19]):
        return None
    return Packing(struct.unpack_from(">f", section, 11)[0], _signed(section[15:17]), section[19], sections[DATA][5:])
