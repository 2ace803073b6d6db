"""CUDA casts, copies and views uint16 and uint32, and has almost no other kernel for them. A CPU has many."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
# `_unsafe_view` and `detach_` are views whose schemas do not say so.
SAFE = {"_to_copy", "copy_", "clone", "_unsafe_view", "detach_", "_pin_memory", "is_pinned", "record_stream"}


class UnsignedGuard(TorchDispatchMode):
    """Raises where CUDA would. `met` holds the unsigned types that passed, so that a test can tell it saw some."""

    def __init__(self):
        super().__init__()
        self.met = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if found := {tensor.dtype for tensor in tensors if tensor.dtype in WIDE_UNSIGNED}:
            self.met |= found
            if not (operator.is_view or operator.overloadpacket.__name__ in SAFE):
                raise NotImplementedError(f"{operator} met {found.pop()}, for which CUDA may have no kernel")
        return operator(*args, **kwargs or {})
