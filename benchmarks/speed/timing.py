"""What all contenders share. It loads neither PyTorch nor the package until it must."""

import gc
import math
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from typing import NamedTuple

import numpy as np

BLACK, WHITE = 512, 16383
STILL = 1e-9  # a learning rate at which every step does the same work
COMPARISON = "Peer, ms", "Ours, ms", "Ratio", "Warm-up, s", "Peak, GiB", "Precision"


class Setting(NamedTuple):
    device: str
    precision: str
    channels_last: bool = False
    compiled: bool = False


class Job(NamedTuple):
    name: str
    trains: bool
    sizes: list[tuple[int, int]]  # a round takes one step at each
    batch: int
    boxes: int
    rounds: int


class Timing(NamedTuple):
    seconds: float  # of a step, in the median round; infinite if it ran out of memory
    warm_up: float = math.nan  # the first round, with any compiling
    peak_bytes: float = math.nan
    precision: str = ""

    def beside(self, peer):
        """The cells under COMPARISON."""
        times = [f"{1000 * t.seconds:.{int(t.seconds < 0.1)}f}".replace("inf", "out of memory") for t in (peer, self)]
        pairs = (
            f"{peer.warm_up:.1f} / {self.warm_up:.1f}",
            f"{peer.peak_bytes / 2**30:.1f} / {self.peak_bytes / 2**30:.1f}",
            f"{peer.precision} / {self.precision}",
        )
        ratio = f"{peer.seconds / self.seconds:.2f}×" if math.isfinite(peer.seconds + self.seconds) else ""
        return *times, ratio, *(pair.replace("nan", "–") for pair in pairs)


class Contenders(ExitStack):
    """Runs the peer and us in separate processes, so that neither inherits the other's allocator settings or caches.

    A CPU's peak memory is its process's, so each call gets a new one. On a GPU their start-ups would take minutes.
    """

    def __init__(self, device):
        super().__init__()
        self.device, self.pools = device, {}

    def __call__(self, side, module, *arguments):
        """That module's `run`, in the process of "peer" or of "ours"."""
        if self.device == "cpu":
            self.close()
            self.pools.clear()
        if side not in self.pools:
            self.pools[side] = self.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        return self.pools[side].submit(_run, module, *arguments).result()


def _run(module, *arguments):
    try:
        return import_module(f"benchmarks.speed.{module}").run(*arguments)
    finally:
        _free_memory()  # the other side's turn


def _free_memory():
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def make_frames(job, size, classes):
    """B×4×H×W counts, B×G×4 boxes and B×G classes, the same for every contender. A crowd's boxes are small."""
    random, frame = np.random.default_rng(0), np.array(size[::-1])
    sides = random.uniform(0.2, 0.8, (job.batch, job.boxes, 2)) * frame / (5 if job.boxes > 100 else 1)
    corners = random.random(sides.shape) * (frame - sides)
    boxes = np.concatenate([corners, corners + sides], -1).astype(np.float32)
    counts = random.integers(BLACK, WHITE, (job.batch, 4, *size), np.uint16)
    return counts, boxes, random.integers(classes, size=boxes.shape[:2])


def measure(job, make_step, setting):
    """`make_step(size)` puts its inputs on the device, and gives the function to time."""
    import torch

    _free_memory()  # of the job before
    try:
        return _measure(job, make_step, setting)
    except torch.OutOfMemoryError:
        return Timing(math.inf, precision=setting.precision)


def _measure(job, make_step, setting):
    import torch

    steps, on_gpu = [make_step(size) for size in job.sizes], setting.device != "cpu"

    def one_round():
        start = time.perf_counter()
        for step in steps:
            step()
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    warm_up = one_round()
    seconds = statistics.median(one_round() for _ in range(job.rounds)) / len(steps)
    peak = torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Timing(seconds, warm_up, peak, setting.precision)


def print_head(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)
