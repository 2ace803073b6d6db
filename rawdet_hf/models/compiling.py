"""torch.compile for the parts of a detector that repay it."""

from typing import Any

from torch import nn

from rawdet_hf.utils.errors import RawDetError

DENSE_PARTS = ("backbone", "neck", "head")


def compile_dense_parts(model: nn.Module, **options: Any) -> None:
    """Compiles them in place, for frames of any size. `options` are torch.compile's.

    A whole step is one graph too, but a new one for each frame size and box count, of which a recipe meets hundreds.
    """
    parts = [part for name, part in model.named_children() if name in DENSE_PARTS]
    if not parts:
        raise RawDetError("a stock transformers detector is not compiled; leave out --compile")
    for part in parts:
        part.compile(dynamic=True, **options)
