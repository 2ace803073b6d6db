"""Which frames make each batch. A plan depends on its seed alone, so a run resumes at any step by skipping."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np


class PlannedBatch(NamedTuple):
    indices: tuple[int, ...]
    seed: int  # for whatever is drawn frame by frame
    short_side: int | None = None


@dataclass(frozen=True)
class TrainingPlan:
    """This process's share of the `batch_size` frames of each step, from `start` to `steps`."""

    groups: Sequence[int]  # one for each frame; a batch stays within one group, which keeps its padding small
    batch_size: int
    steps: int
    short_sides: Sequence[int] = ()  # each step draws one
    seed: int = 0
    start: int = 0
    processes: int = 1
    rank: int = 0

    def __len__(self) -> int:
        return self.steps - self.start

    def __iter__(self) -> Iterator[PlannedBatch]:
        batches = (batch for epoch in count() for batch in self._epoch(epoch))
        for step, batch in islice(enumerate(batches), self.start, self.steps):
            random = np.random.default_rng([self.seed, 1, step])
            short_side = int(random.choice(self.short_sides)) if self.short_sides else None
            share = batch.reshape(self.processes, -1)[self.rank]
            seed = random.integers(2**62, size=self.processes)[self.rank]
            yield PlannedBatch(tuple(share.tolist()), int(seed), short_side)

    def _epoch(self, epoch: int) -> np.ndarray:
        """steps×batch_size. The last batch of each group is filled from its first frames."""
        random = np.random.default_rng([self.seed, 0, epoch])
        groups = np.asarray(self.groups)
        members = [random.permutation(np.flatnonzero(groups == group)) for group in np.unique(groups)]
        batches = [np.resize(frames, (-(-len(frames) // self.batch_size), self.batch_size)) for frames in members]
        return random.permutation(np.concatenate(batches))


def steps_per_epoch(groups: Sequence[int], batch_size: int) -> int:
    return int((-(-np.unique(groups, return_counts=True)[1] // batch_size)).sum())


def same_size_batches(sizes: Sequence[tuple[int, int]], batch_size: int) -> list[list[int]]:
    """Every index once. Frames of one size need no padding, so a frame's result does not depend on its batch."""
    by_size: dict[tuple[int, int], list[int]] = {}
    for index, size in enumerate(sizes):
        by_size.setdefault(size, []).append(index)
    return [same[start : start + batch_size] for same in by_size.values() for start in range(0, len(same), batch_size)]
