import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cubetally.ml.order import Order


def order_of(counts, cached, batch_size, shuffle=True, drop_last=False, workers=2):
    return Order(np.cumsum([0, *counts]), np.array(counts), cached, batch_size, shuffle, drop_last, workers)


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=30),
    st.integers(0, 200),
    st.integers(2, 8),
    st.booleans(),
    st.booleans(),
    st.integers(1, 4),
    st.integers(1, 4),
)
def test_ranks_get_each_sample_once_in_as_many_batches(counts, cached, batch_size, shuffle, drop_last, workers, ranks):
    order, total = order_of(counts, cached, batch_size, shuffle, drop_last, workers), sum(counts)
    shares = [list(order.batches(rank, rank, rank, ranks)) for rank in range(ranks)]
    sizes = [len(batch) for share in shares for batch in share]
    seen = sorted(sample for share in shares for batch in share for sample in batch.tolist())
    assert [len(share) for share in shares] == [len(order.batch_sizes(rank, ranks)) for rank in range(ranks)]
    assert len(set(map(len, shares))) == 1 or total < ranks
    if drop_last:
        assert set(sizes) <= {batch_size}
        assert len(set(seen)) == len(seen) > total - ranks * batch_size
    else:
        assert seen == list(range(total))
        assert 1 <= min(sizes) <= max(sizes) <= batch_size


def test_batches_are_well_mixed_from_the_first_to_the_last():
    batches = list(order_of([50] * 256, 50 * 32, 32).batches(0, 0, 0, 1))
    blocks = [len(set(batch // 50)) for batch in batches]
    assert min(blocks) >= 14  # 32 draws from 32 blocks meet 20 of them on average
    assert min(np.ptp(batch) for batch in batches) > 50 * 128
    assert abs(np.corrcoef(np.concatenate(batches), np.arange(50 * 256))[0, 1]) < 0.2


def test_a_few_cached_blocks_are_shuffled_outright():
    first = next(order_of([100, 100], 200, 32).batches(0, 0, 0, 1))
    assert set(first // 100) == {0, 1}


def test_the_order_follows_from_the_seed_and_the_epoch():
    def order(seed, epoch):
        return tuple(np.concatenate(list(order_of([4] * 50, 40, 8).batches(seed, epoch, 0, 1))))

    assert order(1, 2) == order(1, 2)
    assert len({order(seed, epoch) for seed in range(3) for epoch in range(3)}) == 9
