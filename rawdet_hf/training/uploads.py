"""Brings batches to the device."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor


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


def on_device(batches: Iterable[Batch], device: torch.device) -> Generator[Batch, None, None]:
    """On CUDA, each batch crosses on a stream of its own while the one before it is trained on."""
    if device.type != "cuda":
        yield from (batch.to(device) for batch in batches)
        return
    copying, computing = torch.cuda.Stream(device), torch.cuda.current_stream(device)

    def start(batch: Batch) -> Any:
        with torch.cuda.stream(copying):
            return batch.to(device), copying.record_event()

    started: Iterable[Any] = chain(map(start, batches), [None])
    for (batch, arrived), _ in pairwise(started):
        computing.wait_event(arrived)
        for tensor in batch.inputs.values():
            tensor.record_stream(computing)  # or a later copy could take its memory while the step still reads it
        yield batch
