"""The gradient of a whole batch, from several passes in several processes.

A detector's loss term is a mean over objects or anchors, so each pass weighs as much as its divisor. Where all terms
share one, the gradient so far is rescaled as the total grows. Otherwise the totals take a forward pass of their own.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from itertools import islice
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from rawdet_hf.training.batch_norms import keeping_statistics
from rawdet_hf.training.devices import on_device, same_draws
from rawdet_hf.training.task import Batch


class Accumulation:
    def __init__(
        self,
        model: nn.Module,
        steps: Iterable[Batch],
        passes: int,
        has_several_divisors: bool,
        accelerator: Accelerator,
    ) -> None:
        self.model, self.passes, self.accelerator = model, passes, accelerator
        self.counts_first = has_several_divisors and passes > 1
        rounds = range(1 + self.counts_first)
        self.batches = on_device((part for s in steps for _ in rounds for part in s.split(passes)), accelerator.device)

    def step(self) -> tuple[dict[str, Tensor], list[str]]:
        """Finds the next step's gradients. Gives loss terms to average over processes, and this one's file names."""
        model, accelerator = self.model, self.accelerator
        totals = self._count() if self.counts_first else torch.zeros((), device=accelerator.device)
        means: Any = 0
        names: list[str] = []
        for index, batch in enumerate(islice(self.batches, self.passes), 1):
            with nullcontext() if index == self.passes else accelerator.no_sync(model):
                outputs = model(**batch.inputs)
                terms, divisors = terms_and_divisors(outputs, len(batch.names))
                if not self.counts_first:
                    before, totals = totals, totals + accelerator.reduce(divisors, "mean")
                    if index > 1:
                        share = before[0].clamp(min=1) / totals[0].clamp(min=1)
                        torch._foreach_mul_([w.grad for w in model.parameters() if w.grad is not None], share)
                        means = means * share
                terms = terms * (divisors.clamp(min=1) / totals.clamp(min=1))
                accelerator.backward(terms.sum())
            means, names = means + terms.detach(), [*names, *batch.names]
        by_name = {f"loss/{name}": mean for name, mean in zip(outputs.loss_dict, means, strict=True)}
        return {"loss": means.sum(), **by_name}, names

    @torch.no_grad()
    def _count(self) -> Tensor:
        """Each term's divisor for the whole batch, divided among the processes."""
        with keeping_statistics(self.model), same_draws(self.accelerator.device):
            batches = islice(self.batches, self.passes)
            totals = sum(terms_and_divisors(self.model(**batch.inputs), len(batch.names))[1] for batch in batches)
        return self.accelerator.reduce(totals, "mean")


def terms_and_divisors(outputs: Any, frames: int) -> tuple[Tensor, Tensor]:
    """One number each for every loss term of a model's `outputs`."""
    terms, divisors = torch.stack(list(outputs.loss_dict.values())), outputs.get("loss_divisors")
    if divisors is None:
        return terms, torch.full_like(terms, frames)
    return terms, torch.stack([divisor.float() for divisor in divisors.values()])
