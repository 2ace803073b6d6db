"""Starting Accelerate in one process or many, and bringing batches to the device."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from itertools import chain, pairwise
from threading import RLock
from typing import Any
from unittest.mock import patch

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.tracking import get_available_trackers

from rawdet_hf.data.sampler import TrainingPlan
from rawdet_hf.models.layers.folding import FOLDED
from rawdet_hf.models.runtime import choose_precision
from rawdet_hf.training.task import Batch
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.locks import claimed
from rawdet_hf.utils.options import choose_device

# How long processes wait for one that downloads or scores. NCCL's own ten minutes do not see ImageNet arrive.
PATIENCE = timedelta(days=7)
_ONE_RUN = RLock()  # Accelerate and the random generators are the whole process's


@contextmanager
def launched(options: Any) -> Iterator[Accelerator]:
    """Afterwards Accelerate, the current device and the random generators are as the caller had them."""
    _check_trackers(options.report_to)
    device = choose_device("cpu" if os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true" else options.device)
    with _ONE_RUN, ExitStack() as afterwards, torch.inference_mode(False), torch.enable_grad():
        # Inside a caller's block, weights that were folded or cast would be kept from one step to the next.
        afterwards.callback(FOLDED.reset, FOLDED.set(None))
        afterwards.enter_context(torch.autocast(device.type, enabled=False))
        afterwards.callback(torch.autocast_decrement_nesting)
        for _ in range(torch.autocast_increment_nesting()):
            torch.autocast_decrement_nesting()
            afterwards.callback(torch.autocast_increment_nesting)
        # Accelerate keeps its first precision and device for the life of a process, in these private dictionaries.
        for state in (PartialState, AcceleratorState, GradientState):
            afterwards.enter_context(patch.dict(getattr(state, "_shared_state", {}), clear=True))
        if device.type != "cpu" and device.index is not None:
            afterwards.enter_context(torch.accelerator.device_index(device.index))
        accelerator = start_accelerator(options, device)
        if accelerator.is_main_process:
            afterwards.enter_context(claimed(options.out))
        with same_draws(accelerator.device):
            yield accelerator


def same_draws(device: torch.device) -> AbstractContextManager[None]:
    """What follows the block draws the random numbers that the block drew."""
    return (
        torch.random.fork_rng([]) if device.type == "cpu" else torch.random.fork_rng([device], device_type=device.type)
    )


def seed_draws(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` would also reach devices that `same_draws` does not restore."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def start_accelerator(options: Any, device: torch.device) -> Accelerator:
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION")
    precision = asked if options.precision == "auto" and asked in ("bf16", "fp16") else options.precision
    precision = choose_precision(str(precision), device)
    if (precision, device.type) == ("fp16", "cpu"):
        raise RawDetError("a CPU cannot train in fp16; use --precision=bf16 or fp32")
    accelerator = Accelerator(
        cpu=device.type == "cpu",  # without it, processes launched on a CPU would not know of each other
        mixed_precision="no" if precision == "fp32" else precision,
        log_with=list(options.report_to) or None,
        project_dir=options.out / "logs",
        kwargs_handlers=[
            DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True),
            InitProcessGroupKwargs(backend=None, timeout=PATIENCE),
        ],
    )
    parts = accelerator.num_processes * options.accumulation
    if options.batch_size % parts:
        raise RawDetError(
            f"a batch of {options.batch_size} cannot be split over {accelerator.num_processes} processes × "
            f"{options.accumulation} passes; make --batch-size a multiple of {parts}"
        )
    return accelerator


def device_of(accelerator: Accelerator) -> torch.device:
    """With its index, since a bare "cuda" means the first GPU to any other thread."""
    return torch.empty(0, device=accelerator.device).device


def precision_of(accelerator: Accelerator) -> str:
    return "fp32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision


def _check_trackers(names: tuple[str, ...]) -> None:
    """Accelerate would skip a missing tracker without a word."""
    installed = [str(tracker) for tracker in get_available_trackers()]
    for name in names:
        if name not in installed:
            package = "'rawdet-hf[tensorboard]'" if name == "tensorboard" else name
            raise RawDetError(f"the tracker {name} is not installed; run `pip install {package}`")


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


def share_of_plan(
    groups: Sequence[int], steps: int, start: int, options: Any, accelerator: Accelerator
) -> TrainingPlan:
    place = {"processes": accelerator.num_processes, "rank": accelerator.process_index}
    sides = getattr(options, "short_sides", ())
    return TrainingPlan(groups, options.batch_size, steps, sides, options.seed, start, **place)
