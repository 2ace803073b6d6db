"""What the training loop is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rawdet_hf.reports.run import History


class Batch(NamedTuple):
    inputs: dict[str, Tensor]  # the model's keyword arguments
    names: Sequence[str]  # of the files that it came from

    def split(self, passes: int) -> Iterator["Batch"]:
        """Equal parts, as views. They keep the whole batch's padding, on which a model's answer depends."""
        size = len(self.names) // passes
        for start in range(0, len(self.names), size):
            part = slice(start, start + size)
            yield Batch({name: tensor[part] for name, tensor in self.inputs.items()}, self.names[part])

    def to(self, device: torch.device) -> "Batch":
        return Batch({name: tensor.to(device, non_blocking=True) for name, tensor in self.inputs.items()}, self.names)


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
