"""Finds out before the first step how much of a batch fits in memory at once."""

import gc
import os
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import psutil
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor, nn

from rawdet_hf.ops.losses import ranks_apart
from rawdet_hf.training.batch_norms import batch_norms_apart, keeping_statistics, running_statistics
from rawdet_hf.training.options import Optimization
from rawdet_hf.training.task import Task
from rawdet_hf.utils.errors import RawDetError, logger
from rawdet_hf.utils.memory import LESS_MEMORY, MORE_MEMORY, is_out_of_memory, release_freed_memory

GPU_MARGIN = 0.1  # of the free memory: for fragmentation as the sizes change, and the next pass's frames
CPU_MARGIN = 0.4  # there only the forward pass is watched, and the backward one adds about a third


class Split(NamedTuple):
    passes: int
    recomputes: bool = False


def choose_passes(task: Task, options: Optimization, accelerator: Accelerator) -> int:
    """The fewest passes, from `options.accumulation` up, in which the largest batch fits on every process's device.

    If even the smallest pass is too large, the model is made to recompute its activations, which costs more time than
    splitting does. Weights, gradients and statistics stay as they are.
    """
    share = options.batch_size // accelerator.num_processes
    splits = [Split(passes) for passes in _pass_counts(task, share, options.accumulation)]
    if task.recompute:
        splits.append(Split(splits[-1].passes, recomputes=True))
    with ranks_apart(), batch_norms_apart(task.model), keeping_statistics(task.model):
        own = next((s for s in splits if _fits(task, s, s != splits[-1], options, accelerator)), None)
    found = gather_object([own])
    if None in found:
        least = _frames(share // splits[-1].passes)
        raise RawDetError(f"out of memory on {accelerator.device.type} with only {least} in a pass; {LESS_MEMORY}")
    split = max(found)
    if split.recomputes:
        _recompute(task)
    if split != splits[0] and accelerator.is_main_process:
        logger.warning(
            "To fit in memory, each step takes %s of %s%s. The batch is still %d frames%s.",
            f"{split.passes} passes" if split.passes > 1 else "1 pass",
            _frames(share // split.passes),
            ", and the detector's activations are recomputed" if split.recomputes else "",
            options.batch_size,
            ", but batch norms see one pass at a time" if running_statistics(task.model) else "",
        )
    return split.passes


def memory_remedy(task: Task, options: Optimization, accelerator: Accelerator, passes: int) -> str:
    """For a run that ran out of memory after all."""
    more = _pass_counts(task, options.batch_size // accelerator.num_processes, passes + 1)
    if not (more or task.recompute):
        return MORE_MEMORY
    flag = f"--accumulation={more[0]}" if more else "--config=recompute_activations=true"
    return f"repeat the command with {flag}, which resumes the run"


def _pass_counts(task: Task, share: int, fewest: int) -> list[int]:
    return [passes for passes in range(fewest, share + 1) if share % (passes * task.pass_multiple) == 0]


def _fits(task: Task, split: Split, keeps_margin: bool, options: Optimization, accelerator: Accelerator) -> bool:
    if split.recomputes:
        _recompute(task)
    try:
        frames = options.batch_size // (accelerator.num_processes * split.passes)
        _try_pass(task, frames, keeps_margin, options, accelerator)
        fits = True
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        fits = False
    task.model.zero_grad()
    if not fits:
        gc.collect()  # a failed pass leaves its tensors in cycles
        release_freed_memory()
    torch.cuda.empty_cache()  # NCCL and Triton allocate outside PyTorch's cache
    return fits


def _recompute(task: Task) -> None:
    if task.recompute:
        task.recompute()
        task.recompute = None


def _try_pass(task: Task, frames: int, keeps_margin: bool, options: Optimization, accelerator: Accelerator) -> None:
    device, reserved = accelerator.device, _state_bytes(task.model, options, accelerator.num_processes)
    if device.type == "cuda" and keeps_margin:
        allowed = torch.cuda.mem_get_info()[0] * torch.cuda.get_per_process_memory_fraction()
        reserved += int(GPU_MARGIN * allowed)
    ballast = torch.empty(reserved, dtype=torch.uint8, device=device)
    inputs = task.largest_batch(frames).to(device).inputs
    limit = _host_limit(reserved, CPU_MARGIN * keeps_margin) if device.type == "cpu" else nullcontext()
    # Compiling would take minutes, for a pass that may not fit.
    with torch.compiler.set_stance("force_eager"), limit, accelerator.autocast():
        loss = task.model(**inputs).loss
    loss.backward()
    del ballast


def _state_bytes(model: nn.Module, options: Optimization, processes: int) -> int:
    """What training will hold beside the weights and a pass."""
    trained = sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)
    # The earlier passes' gradients, the optimizer's moments, and the buckets in which gradients are shared.
    copies = 1 + {"sgd": 1, "adamw": 2}[options.optimizer] + (processes > 1)
    average = sum(value.nbytes for value in model.state_dict().values()) if options.ema_decay else 0
    return copies * trained + average


def _host_limit(reserved: int, margin: float) -> AbstractContextManager[None]:
    """The kernel kills a process that takes too much, so the pass gives up first."""
    process = psutil.Process()
    available = psutil.virtual_memory().available / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    limit = process.memory_info().rss + (1 - margin) * available - reserved

    def keep(activation: Tensor) -> Tensor:
        if process.memory_info().rss > limit:
            raise MemoryError
        return activation.detach()

    return torch.autograd.graph.saved_tensors_hooks(keep, lambda activation: activation)


def _frames(count: int) -> str:
    return f"{count} frames" if count > 1 else "1 frame"
