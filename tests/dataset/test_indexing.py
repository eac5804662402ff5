"""Values are numbered as NumPy numbers them."""

import numpy as np
import pytest

from cubetally.dataset.indexing import factorised
from cubetally.expressions.values import Values


@pytest.mark.parametrize("last", [15, -1, 20, 999])
def test_many_cells_with_few_levels_of_which_one_may_come_late(last):
    data = np.append(np.tile(np.arange(0, 360, 15), 2000), last)
    levels, codes = factorised(Values(data))
    assert np.array_equal(levels, np.unique(data)) and np.array_equal(levels[codes], data)
