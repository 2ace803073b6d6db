"""The one training loop."""

import math
import signal
import time
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from tqdm.auto import tqdm

from rawdet_hf.reports.run import History
from rawdet_hf.training.accumulation import Accumulation
from rawdet_hf.training.batch_norms import share_statistics, synchronise_batch_norms
from rawdet_hf.training.checkpoint import Checkpoint
from rawdet_hf.training.devices import seed_draws
from rawdet_hf.training.interruption import Interruption, leave
from rawdet_hf.training.memory import choose_passes, memory_remedy
from rawdet_hf.training.optimizer import WeightAverage, build_optimizer, rate_share
from rawdet_hf.training.options import Optimization
from rawdet_hf.training.run_folder import RunFolder
from rawdet_hf.training.task import Task
from rawdet_hf.utils.errors import RawDetError, logger
from rawdet_hf.utils.memory import naming_memory

CHECKPOINT_SECONDS = 300
LOWEST_LOSS_SCALE = 2.0**-14  # fp16's scaler halves 2¹⁶ at each overflow, and would do so without end


def fit(task: Task, options: Any, accelerator: Accelerator, run: RunFolder) -> History:
    """Trains `task.model` in place, from the run's checkpoint if it has one. The run records the passes it took."""
    loop = _Loop(task, options, accelerator, run)
    model, checkpoint, history = task.model, loop.checkpoint, loop.checkpoint.history
    run.settings["accumulation"] = loop.passes
    if accelerator.is_main_process:
        run.start()
    accelerator.init_trackers(run.path.resolve().name, {name: str(value) for name, value in run.settings.items()})

    pauses = {math.ceil(task.steps * (index + 1) / task.validations) for index in range(task.validations)}
    hidden = not accelerator.is_main_process
    progress = tqdm(total=task.steps, initial=len(history), desc="Training", unit="step", disable=hidden, mininterval=1)
    try:
        # A checkpoint precedes each validation, which may therefore be cut off, and is repeated on resuming.
        for pause in sorted(step for step in pauses if step >= len(history)):
            with Interruption(checkpoint.write) as interruption:
                loop.train_until(pause, interruption, options.checkpoint_every, progress)
            if task.validate:
                with loop.average.applied():
                    share_statistics(model)
                    history[-1].update(task.validate(history))
                model.train(task.training_mode)
                accelerator.log(history[-1], step=pause)
    except (KeyboardInterrupt, SystemExit):
        progress.close()
        if accelerator.is_main_process and checkpoint.written_steps:
            logger.warning("Stopped. The same command resumes after step %d.", checkpoint.written_steps)
        raise
    finally:
        progress.close()
        loop.accumulation.batches.close()  # or the loader's threads would go on downloading
    accelerator.unwrap_model(loop.wrapped, keep_fp32_wrapper=False)
    loop.average.apply()
    share_statistics(model)
    model.eval()
    if accelerator.is_main_process:
        run.write_history(history)
    return history


class _Loop:
    def __init__(self, task: Task, options: Optimization, accelerator: Accelerator, run: RunFolder) -> None:
        self.task, self.options, self.accelerator = task, options, accelerator
        model = task.model.to(accelerator.device).train(task.training_mode)
        if accelerator.num_processes > 1 and accelerator.device.type == "cuda":
            synchronise_batch_norms(model)
        optimizer = build_optimizer(model, options)
        self.passes = choose_passes(task, options, accelerator)
        self.memory_remedy = memory_remedy(task, options, accelerator, self.passes)
        self.wrapped, self.optimizer = accelerator.prepare(model, optimizer)
        self.average = WeightAverage(model, options.ema_decay)
        parts = {"optimizer": self.optimizer, "average": self.average}
        if accelerator.scaler is not None:
            parts["scaler"] = accelerator.scaler
        self.checkpoint = Checkpoint(run, model, parts, accelerator)
        steps = task.batches(len(self.checkpoint.history))
        self.accumulation = Accumulation(self.wrapped, steps, self.passes, task.has_several_divisors, accelerator)

    def train_until(self, end: int, interruption: Interruption, checkpoint_every: int | None, progress: tqdm) -> None:
        checkpoint = self.checkpoint
        for step in range(len(checkpoint.history), end):
            losses, is_stopping = self._find_gradients(step, interruption)
            with checkpoint.advancing():
                checkpoint.history.append(self._update(step, losses))
            self.accelerator.log(checkpoint.history[-1], step=step + 1)
            progress.set_postfix(loss=f"{losses['loss']:.3f}", refresh=False)
            progress.update()
            is_late = time.monotonic() > checkpoint.written_at + CHECKPOINT_SECONDS
            if is_stopping or step + 1 == end or ((step + 1) % checkpoint_every == 0 if checkpoint_every else is_late):
                checkpoint.write()
            if is_stopping:
                self.accelerator.wait_for_everyone()  # a launcher kills the rest once one has left
                leave(interruption.signal or signal.SIGTERM)

    def _find_gradients(self, step: int, interruption: Interruption) -> tuple[dict[str, float], bool]:
        """Gives the loss terms of the whole batch, and whether any process was asked to stop."""
        accelerator = self.accelerator
        if accelerator.scaler and accelerator.scaler.get_scale() < LOWEST_LOSS_SCALE:
            raise RawDetError(f"the gradients keep overflowing fp16 at step {step}; repeat with --precision=fp32")
        # Seeded by the step, dropout and sampling need no saved state to resume.
        seeds = np.random.SeedSequence([self.options.seed, step, accelerator.process_index])
        seed_draws(int(seeds.generate_state(1)[0]), accelerator.device)
        try:
            with naming_memory(f"at step {step + 1}", self.memory_remedy):
                terms, names = self.accumulation.step()
            shared = torch.stack([*terms.values(), torch.full_like(terms["loss"], interruption.signal)])
            *means, signals = accelerator.reduce(shared, "mean").tolist()
        except Exception:  # such as a lost connection or process; the steps so far are sound
            self.checkpoint.write(from_any_process=True)
            raise
        losses = dict(zip(terms, means, strict=True))
        if not math.isfinite(losses["loss"]):
            raise RawDetError(
                f"the loss is {losses['loss']} at step {step + 1}, on {', '.join(gather_object(names))}; "
                f"check those frames' labels, {'use --precision=fp32, ' if accelerator.scaler else ''}"
                "or lower --learning-rate"
            )
        return losses, signals > 0

    def _update(self, step: int, losses: dict[str, float]) -> dict[str, float]:
        """Gives the step's row of the history."""
        options, model = self.options, self.task.model
        share = rate_share(step, self.task.steps, options)
        for group in self.optimizer.param_groups:
            group["lr"] = share * group["peak_lr"]
        if options.clip_gradients:
            self.accelerator.clip_grad_norm_(model.parameters(), options.clip_gradients)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.average.update(step)
        gammas = {f"gamma/{name}": value for name, value in model.quantizer.gammas().items()}
        return {"step": step + 1, "learning_rate": share * options.learning_rate, **losses, **gammas}
