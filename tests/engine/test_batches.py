import numpy as np
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from fedjax_sim.engine.executor._batches import Batching, _order
from fedjax_sim.engine.executor._groups import Grouping

sizes = st.lists(st.integers(1, 70), min_size=1, max_size=6).map(np.array)


@given(sizes, st.integers(1, 20), st.integers(1, 3))
def test_each_epoch_holds_every_row_once_and_keeps_its_short_batch(sizes, batch, epochs):
    plan = Batching(batch, epochs, None).plan(0, 1, np.arange(len(sizes)), sizes, room=70)
    for own, size in zip(plan, sizes, strict=True):
        per_epoch = -(-size // batch)
        for epoch in own[: epochs * per_epoch].reshape(epochs, -1):
            assert sorted(epoch[:size]) == list(range(size))
        assert (own >= 0).sum() == epochs * size


@given(sizes, st.integers(1, 20), st.integers(1, 9))
def test_a_fixed_number_of_steps_is_the_start_of_enough_epochs(sizes, batch, steps):
    ids = np.arange(len(sizes))
    by_epochs = Batching(batch, steps, None).plan(0, 1, ids, sizes, 70)
    np.testing.assert_array_equal(Batching(batch, 1, steps).plan(0, 1, ids, sizes, 70), by_epochs[:, :steps])


@given(sizes)
def test_a_clients_order_does_not_depend_on_its_group_or_padding(sizes):
    batching, ids = Batching(8, 2, None), 3 * np.arange(len(sizes))
    alone = batching.plan(5, 2, ids[-1:], sizes[-1:], sizes[-1])[0]
    np.testing.assert_array_equal(batching.plan(5, 2, ids, sizes, 200)[-1, : len(alone)], alone)


def test_orders_are_uniform_and_differ_by_seed_round_client_and_epoch():
    def orders(seed, round):
        return Batching(4, 2, None).plan(seed, round, np.arange(2400), np.full(2400, 4), 4) @ 4 ** np.arange(4)

    first = orders(0, 1)
    counts = np.unique(first, return_counts=True)[1]
    assert len(counts) == 24
    assert scipy.stats.chisquare(counts).pvalue > 0.001
    for other in (orders(1, 1), orders(0, 2), first[:, ::-1], np.roll(first, 1, axis=0)):
        assert np.mean(first == other) < 1.5 / 24


@given(
    st.lists(st.integers(1, 9000), min_size=1, max_size=30).map(np.array),
    st.sampled_from(["auto", "all", 1, 4]),
    st.integers(1000, 600_000),
)
def test_groups_cover_the_cohort_and_have_room(sizes, width, lane_bytes):
    groups = Grouping(sizes.sum(), len(sizes), width, len(sizes), lane_bytes, False).groups(sizes)
    assert all(group.width % group.stack == 0 for group in groups)
    assert sorted(np.concatenate([group.members for group in groups])) == list(range(len(sizes)))
    assert all(len(g.members) <= g.width and sizes[g.members].max() <= g.room for g in groups)


def test_an_outsized_client_does_not_make_the_others_wait():
    sizes = np.array([*[500] * 29, 45_500])
    first, *rest = Grouping(60_000, 30, "auto", 30, 1000, False).groups(sizes)
    assert (first.members.tolist(), first.width) == ([29], 1)
    assert {group.room for group in rest} == {8000}


def test_equal_hashes_keep_their_order_on_every_processor():
    keys = np.random.default_rng(0).integers(0, 50, 1000).astype(np.uint64)
    assert _order(keys).tolist() == sorted(range(1000), key=keys.__getitem__)
