from datetime import datetime

import numpy as np
import pytest

from cubetally.config.specs import Range
from cubetally.system.serialization import TAG, digest, dumps, loads


def test_plain_data_comes_back_with_its_types():
    content = {1: (Range(1, "b"), [2**70, -(2**70)]), "s": frozenset({2, 1}), "d": datetime(2001, 2, 3), "n": "\udce9"}
    assert loads(dumps(content)) == content


@pytest.mark.parametrize(
    "array",
    [np.arange(6.0).reshape(2, 3).T, np.array(["é", "ab"]), np.array(3, "u1"), np.empty((0, 2)), np.array([2**70])],
)
def test_arrays_come_back(array):
    _, back = loads(dumps([np.ones(3, bool), array]))
    assert back.dtype == array.dtype
    np.testing.assert_array_equal(back, array, strict=True)


def test_digest_sees_the_values_of_arrays():
    assert digest(np.zeros(2)) == digest(np.zeros(2)) != digest(np.ones(2))


def test_only_our_own_records_are_built():
    with pytest.raises(ValueError, match="not a record"):
        loads(dumps({TAG: "record", "module": "pathlib", "class": "Path", "v": {}}))
