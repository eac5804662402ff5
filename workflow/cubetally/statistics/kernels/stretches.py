"""Copies many short stretches from one array to another."""

from collections.abc import Callable

import numpy as np

from cubetally.statistics.kernels import machine_code


def copy(source: np.ndarray, starts: np.ndarray, lengths: np.ndarray, target: np.ndarray, places: np.ndarray) -> None:
    """The target must be contiguous."""
    for array, firsts in ((source, starts), (target, places)):
        if firsts.min() < 0 or (firsts + lengths).max() > len(array):  # the loop has no bounds checks
            raise IndexError("a stretch lies outside its array")
    bits = f"u{target.itemsize}"  # one kernel serves all the types of a size
    source = np.require(source, target.dtype, ("C", "A")).view(bits)
    indexes = (np.require(each, np.int64, ("C", "A")) for each in (starts, lengths, places))
    machine_code.call(_loop, (), source, target.view(bits), len(starts), *indexes)


def _loop() -> Callable:
    def loop(source, target, count, starts, lengths, places):  # type: ignore[no-untyped-def]
        for stretch in range(count):
            start, place = starts[stretch], places[stretch]
            for at in range(lengths[stretch]):
                target[place + at] = source[start + at]

    return loop
