"""Starting Accelerate in one process or many, and bringing batches to the device."""

import os
from collections.abc import Generator, Iterable
from datetime import timedelta
from itertools import chain, pairwise
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

from rawdet_hf.models.runtime import choose_device, choose_precision
from rawdet_hf.training.options import Optimization, RunOptions
from rawdet_hf.training.task import Batch
from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.memory import keep_freed_memory
from rawdet_hf.utils.options import require_positive

# How long processes wait for one that downloads or scores. NCCL's own ten minutes do not see ImageNet arrive.
PATIENCE = timedelta(days=7)


def start_accelerator(run: RunOptions, optimization: Optimization) -> Accelerator:
    require_positive(run, "workers", "checkpoint_every")
    _check_trackers(run.report_to)
    device = choose_device("cpu" if os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true" else run.device)
    if device.type == "cpu":
        keep_freed_memory()
    elif device.index is not None:
        torch.accelerator.set_device_index(device.index)
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION")
    precision = launched if run.precision == "auto" and launched in ("bf16", "fp16") else run.precision
    precision = choose_precision(str(precision), device)
    if (precision, device.type) == ("fp16", "cpu"):
        raise RawDetError("a CPU cannot train in fp16; use --precision bf16 or fp32")
    accelerator = Accelerator(
        cpu=device.type == "cpu",  # without it, processes launched on a CPU would not know of each other
        mixed_precision="no" if precision == "fp32" else precision,
        log_with=list(run.report_to) or None,
        project_dir=run.out / "logs",
        kwargs_handlers=[
            DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True),
            InitProcessGroupKwargs(backend=None, timeout=PATIENCE),
        ],
    )
    parts = accelerator.num_processes * optimization.accumulation
    if optimization.batch_size % parts:
        raise RawDetError(
            f"a batch of {optimization.batch_size} cannot be split over {accelerator.num_processes} processes × "
            f"{optimization.accumulation} passes; make --batch-size a multiple of {parts}"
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
        if name not in LOGGER_TYPE_TO_CLASS:
            raise unknown_name("tracker", name, LOGGER_TYPE_TO_CLASS)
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
