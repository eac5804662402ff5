"""How items are divided among jobs."""

import pytest

from cubetally.pipeline.planning.schedule import RunOptions, divide_work


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [([5, 5, 5.1, 5.1], [[0, 1], [2, 3]]), ([9, 9, 1, 1], [[0, 2], [1, 3]])],
)
def test_neighbours_stay_together_unless_that_is_clearly_less_even(seconds, expected):
    assert [batch.items for batch in divide_work(seconds, RunOptions(2, print), 1)] == expected
