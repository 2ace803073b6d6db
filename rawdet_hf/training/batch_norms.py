"""Batch norms are the one part of a model that a pass changes, and that needs the other processes."""

from collections.abc import Iterator
from contextlib import contextmanager

from accelerate.utils import broadcast
from torch import Tensor, distributed, nn


def running_statistics(model: nn.Module) -> dict[str, Tensor]:
    """Those that a forward pass updates in place, by their names in the state dict."""
    return {
        name: value
        for path, part in model.named_modules()
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and part.training
        for name, value in part.named_buffers(path)
    }


@contextmanager
def keeping_statistics(model: nn.Module) -> Iterator[None]:
    """For passes that must leave no trace."""
    statistics = [(value, value.clone()) for value in running_statistics(model).values()]
    try:
        yield
    finally:
        for value, saved in statistics:
            value.copy_(saved)


@contextmanager
def batch_norms_apart(model: nn.Module) -> Iterator[None]:
    """For passes that wait for no other process. Every process must enter it."""
    shared = [(part, part.process_group) for part in model.modules() if isinstance(part, nn.SyncBatchNorm)]
    alone = distributed.new_subgroups(1)[0] if shared else None
    for norm, _ in shared:
        norm.process_group = alone
    try:
        yield
    finally:
        for norm, group in shared:
            norm.process_group = group


def synchronise_batch_norms(model: nn.Module) -> None:
    for name, part in list(model.named_modules()):
        if type(part) is nn.BatchNorm2d and part.training:
            model.set_submodule(name, nn.SyncBatchNorm.convert_sync_batchnorm(part))


def share_statistics(model: nn.Module) -> None:
    """They drift apart between processes; all must score the ones that are saved."""
    broadcast([value for name, value in model.state_dict().items() if name.endswith(("running_mean", "running_var"))])
