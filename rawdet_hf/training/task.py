"""What the training loop is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rawdet_hf.training.uploads import Batch

History = list[dict[str, float]]  # one row for each step


@dataclass
class Task:
    model: Any  # gives `loss` and `loss_dict`, and has a `quantizer`
    steps: int
    batches: Callable[[int], Iterable[Batch]]  # this process's share of each step, from a step onwards
    largest_batch: Callable[[int], Batch]  # so many frames, as costly as any that the run can meet
    has_several_divisors: bool = False  # as the model's
    pass_multiple: int = 1  # of the frames in a pass
    recompute: Callable[[], None] | None = None  # makes the model recompute activations that it would keep
    validate: Callable[[History], dict[str, float]] | None = None  # every process calls it
    validations: int = 1
    training_mode: bool = True  # off where batch-norm statistics must stay as they are
