"""The state after the last whole step, which can be written at any moment, from any thread."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import nn

from rawdet_hf.reports.run import History
from rawdet_hf.training.batch_norms import running_statistics
from rawdet_hf.training.run_folder import RunFolder
from rawdet_hf.utils.errors import RawDetError


class Checkpoint:
    def __init__(self, run: RunFolder, model: nn.Module, parts: dict[str, Any], accelerator: Accelerator) -> None:
        """Restores `model` and `parts` from the run's checkpoint, if it has one. Every process must make one."""
        self.run, self.parts, self.is_writer = run, parts, accelerator.is_main_process
        state = run.read_checkpoint() or {"history": []}
        for name, part in {"model": model, **parts}.items():
            if name in state:  # the scaler comes and goes with the precision
                part.load_state_dict(state[name])
        self.history: History = state["history"]
        # This also waits until every process has checked the folder, before one writes to it.
        if len(set(gather_object([len(self.history)]))) > 1:
            raise RawDetError(
                f"the machines see different checkpoints in {run.path}; put --out on a disk that all share"
            )
        self.written_steps, self.written_at = len(self.history), time.monotonic()
        self._lock, self._is_whole = threading.Lock(), True
        self._updated = torch.cuda.Event() if accelerator.device.type == "cuda" else None
        # A pass leaves these tensors as they are, all but the statistics, which are therefore copies.
        self._weights, statistics = model.state_dict(), running_statistics(model)
        self._live, self._settled = [*statistics.values()], [value.clone() for value in statistics.values()]
        self._weights.update(zip(statistics, self._settled, strict=True))

    @contextmanager
    def advancing(self) -> Iterator[None]:
        """The block updates the weights and adds the step's row to `history`."""
        with self._lock:
            self._is_whole = False  # and so it stays if the block is cut off
            yield
            if self._live:
                torch._foreach_copy_(self._settled, self._live)
            if self._updated is not None:
                self._updated.record()
            self._is_whole = True

    def write(self, from_any_process: bool = False) -> None:
        """All processes hold the same state. One that has failed writes it itself, as the first may never hear."""
        with self._lock:
            if not self._is_whole or len(self.history) == self.written_steps:
                return
            if self.is_writer or from_any_process:
                states = {name: part.state_dict() for name, part in self.parts.items()}
                with self._beside_the_step():
                    self.run.write_checkpoint({"history": self.history, "model": self._weights, **states})
            self.written_steps, self.written_at = len(self.history), time.monotonic()

    def _beside_the_step(self) -> AbstractContextManager[Any]:
        """On the step's own CUDA stream, copies would queue behind an all-reduce that waits for another process."""
        if self._updated is None:
            return nullcontext()
        stream = torch.cuda.Stream(self._updated.device)
        stream.wait_event(self._updated)
        return torch.cuda.stream(stream)
