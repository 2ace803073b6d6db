import threading
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, strategies as st

from rawdet_hf.data.sampler import TrainingPlan, same_size_batches, steps_per_epoch
from rawdet_hf.utils.threads import prefetched

groups = st.lists(st.integers(0, 1), min_size=1, max_size=60)


@given(groups, st.integers(1, 9), st.integers(0, 99))
def test_an_epoch_holds_every_frame_in_batches_of_one_group(groups, batch_size, seed):
    batches = list(TrainingPlan(groups, batch_size, steps_per_epoch(groups, batch_size), seed=seed))
    seen = Counter(index for batch in batches for index in batch.indices)
    assert seen.keys() == set(range(len(groups)))
    assert seen.total() < len(groups) + 2 * batch_size
    assert all(len({groups[index] for index in batch.indices}) == 1 for batch in batches)


@given(groups, st.integers(0, 30))
def test_resuming_skips_to_the_same_batches(groups, start):
    plan = TrainingPlan(groups, 4, 30, short_sides=(64, 96))
    resumed = replace(plan, start=start)
    assert list(resumed) == list(plan)[start:]
    assert len(resumed) == len(list(resumed))


@given(groups)
def test_processes_share_out_the_batches_of_one(groups):
    plan = TrainingPlan(groups, 6, 12, short_sides=(64, 96, 128))
    shares = zip(*(replace(plan, processes=3, rank=rank) for rank in range(3)), strict=True)
    for whole, parts in zip(plan, shares, strict=True):
        assert whole.indices == tuple(index for part in parts for index in part.indices)
        assert {part.short_side for part in parts} == {whole.short_side}


def test_each_epoch_and_seed_has_its_own_order():
    first, second = TrainingPlan([0] * 20, 20, 2)
    (other,) = TrainingPlan([0] * 20, 20, 1, seed=1)
    assert len({first.indices, second.indices, other.indices}) == 3


def test_only_frames_of_one_size_share_a_batch():
    assert same_size_batches([(1, 2), (2, 1), (1, 2), (1, 2)], 2) == [[0, 2], [3], [1]]


def test_loading_keeps_the_order_and_stays_a_few_batches_ahead():
    started, threads = [], threading.active_count()
    results = prefetched(lambda job: started.append(job) or -job, range(10**9), workers=3)
    assert [next(results) for _ in range(5)] == [0, -1, -2, -3, -4]
    results.close()
    assert len(started) <= 8
    assert threading.active_count() <= threads


def test_a_failure_while_loading_reaches_the_reader():
    with pytest.raises(ZeroDivisionError):
        list(prefetched(lambda job: 1 / job, [1, 0, 2], workers=2))
