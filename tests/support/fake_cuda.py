"""A CUDA device for machines that have none.

Its tensors tell PyTorch and the package that they are on `cuda:0`, so CUDA's autocast rules and our GPU branches apply.
Each operator is checked and then run on the CPU tensors inside, or on meta tensors where only sizes matter.
"""

import weakref
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from itertools import compress
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import GraphExecGroup

CUDA = torch.device("cuda", 0)
aten = torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
COPIES = (aten._to_copy, aten.copy_, aten.clone)
TAKE_HOST_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class DeviceFault(AssertionError):
    """What would fail, or crawl, on a GPU."""


class OnCuda(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = inner.shape, inner.stride(), inner.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=inner.dtype, device=CUDA)
        self.held = inner
        return self

    def __repr__(self):
        return f"OnCuda({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("this tensor has outlived its fake_cuda()")


class Device(TorchDispatchMode):
    def __init__(self, float64_limit, value_limit):
        super().__init__()
        self._mode_key = torch._C._TorchDispatchModeKey.FAKE  # under which PyTorch does not start CUDA
        self.float64_limit, self.value_limit = float64_limit, value_limit
        self.waits = []  # the operators for which the host waited
        self.bytes = self.peak_bytes = 0
        self._storages = set()

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        options = options or {}
        with self:  # below autograd, as inside our own operators, composite ones arrive whole
            if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), COMPOSITE):
                return operator._op_dk(COMPOSITE, *arguments, **options)
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        own = [tensor for tensor in tensors if isinstance(tensor, OnCuda)]
        stays = options["device"].type == "cuda" if options.get("device") else bool(own)
        if not (own or stays):
            return operator(*arguments, **options)
        _check_inputs(operator, arguments, tensors, own)
        is_meta = any(getattr(tensor, "held", tensor).is_meta for tensor in tensors)
        if operator.namespace == "rawdet" and not is_meta:
            with self:  # our own operators are Python, and have GPU branches too
                return operator._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *arguments, **options)
        if not stays or _reads_values(operator, tensors):
            self.waits.append(str(operator))
        if is_meta and operator is aten._local_scalar_dense.default and own[0].dtype == torch.bool:
            return True  # transformers asks whether all is finite

        results = None
        if is_meta or (stays and self.value_limit and not _reads_values(operator, tensors)):
            results = _run(operator, arguments, options, "meta")
            is_meta = is_meta or any(result.numel() > self.value_limit for result in _tensors(results))
        if not is_meta:
            results = _run(operator, arguments, options, "cpu")
        if not stays:
            return results
        for result in _tensors(results):
            self._account(operator, result)
        if operator._schema.is_mutable and operator._schema.returns[:1] and operator._schema.returns[0].alias_info:
            return _written(options.get("out", arguments[0]), results)
        return tree_map(lambda leaf: OnCuda(leaf) if isinstance(leaf, torch.Tensor) else leaf, results)

    def _account(self, operator, result):
        if result.dtype == torch.float64 and result.numel() >= self.float64_limit:
            raise DeviceFault(f"{operator} makes {tuple(result.shape)} values of float64")
        storage = result.untyped_storage()
        if storage._cdata not in self._storages:
            self._storages.add(storage._cdata)
            self.bytes += storage.nbytes()
            self.peak_bytes = max(self.peak_bytes, self.bytes)
            weakref.finalize(storage, self._free, storage._cdata, storage.nbytes())

    def _free(self, key, size):
        self._storages.remove(key)
        self.bytes -= size


@contextmanager
def fake_cuda(float64_limit=float("inf"), value_limit=None):
    """Gives the `Device`. Tensors of more than `value_limit` elements, and all that is made of them, hold no values."""
    with ExitStack() as stack:
        for read, write in (
            (torch._C._only_lift_cpu_tensors, torch._C._set_only_lift_cpu_tensors),  # for torch.tensor(device=)
            (
                torch.__future__.get_swap_module_params_on_conversion,  # so that `.to()` keeps weights tied
                torch.__future__.set_swap_module_params_on_conversion,
            ),
        ):
            stack.callback(write, read())
            write(True)
        torch._C._ensureCUDADeviceGuardSet()
        for context in (
            mock.patch("torch.cuda.amp.common.amp_definitely_not_available", return_value=False),
            mock.patch("torch.cuda.is_bf16_supported", return_value=True),
            mock.patch("torch.utils.checkpoint.DefaultDeviceType.get_device_type", return_value="cuda"),
            torch.backends.cudnn.flags(enabled=False),
            sdpa_kernel(SDPBackend.MATH),
        ):
            stack.enter_context(context)
        yield stack.enter_context(Device(float64_limit, value_limit))


@torch.no_grad()
def backward(make_loss):
    """`make_loss().backward()`, node by node, since autograd's engine asks the driver for streams. Gives the loss."""
    with torch.enable_grad():
        loss = make_loss()
    awaited, unseen = Counter(), [loss.grad_fn]
    while unseen:
        for node, _ in unseen.pop().next_functions:
            awaited[node] += 1
            unseen += [node] if node is not None and awaited[node] == 1 else []
    ready, gradients = [loss.grad_fn], defaultdict(dict, {loss.grad_fn: {0: torch.ones_like(loss)}})
    loss = loss.detach()  # a node's saved tensors go once nothing refers to it
    with GraphExecGroup():  # one recomputation for each checkpoint
        while ready:
            ready.sort(key=lambda node: node._sequence_nr())
            for (node, slot), gradient in _apply(ready[-1], gradients.pop(ready.pop(), {})):
                if gradient is not None:
                    like = node._input_metadata[slot]
                    gradient = gradient.sum_to_size(like.shape).to(like.dtype)
                    gradients[node][slot] = gradients[node][slot] + gradient if slot in gradients[node] else gradient
                awaited[node] -= 1
                if not awaited[node]:
                    del awaited[node]
                    ready.append(node)
    return loss


def _apply(node, gradients):
    """Each edge that leaves the node, with its gradient."""
    inputs = [gradients.get(slot) for slot in range(len(node._input_metadata))]
    if hasattr(node, "variable"):
        node.variable.grad = inputs[0] if node.variable.grad is None else node.variable.grad.add_(inputs[0])
        return []
    is_python = isinstance(node, torch.autograd.function.BackwardCFunction)
    outputs = (node.apply if is_python else node)(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    edges = [edge for edge in node.next_functions if edge[0] is not None]
    needed = node.needs_input_grad if is_python else [edge[0] is not None for edge in node.next_functions]
    return list(zip(edges, compress(outputs, needed), strict=True))


def _check_inputs(operator, arguments, tensors, own):
    kind = operator.overloadpacket
    if kind in COPIES:
        return
    if not operator.is_view and any(tensor.dtype in (torch.uint16, torch.uint32) for tensor in own):
        raise DeviceFault(f"{operator} meets unsigned counts, for which CUDA has few kernels")
    if kind in TAKE_HOST_INDICES and isinstance(arguments[0], OnCuda):
        tensors = _tensors(arguments[2:])
    # A number on the host may be an operand, but cannot take a result.
    hosted = [tensor for tensor in tensors if not isinstance(tensor, OnCuda)]
    if own and any(tensor.ndim or (operator._schema.is_mutable and tensor is arguments[0]) for tensor in hosted):
        raise DeviceFault(f"{operator} mixes devices")


def _reads_values(operator, tensors):
    if operator.overloadpacket in TAKE_HOST_INDICES:
        return operator.overloadpacket is aten.index and any(tensor.dtype == torch.bool for tensor in tensors[1:])
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(operator.tags)


def _run(operator, arguments, options, device):
    def inside(leaf):
        if isinstance(leaf, torch.device):
            return torch.device(device)
        leaf = leaf.held if isinstance(leaf, OnCuda) else leaf
        return leaf.to(device) if isinstance(leaf, torch.Tensor) else leaf

    arguments, options = tree_map(inside, (arguments, options))
    # Only CUDA's softmax goes from fp16 to float32 by itself.
    if operator in (aten._softmax.default, aten._log_softmax.default) and arguments[2]:
        return operator(arguments[0].float(), arguments[1], False)
    if operator in (aten._softmax_backward_data.default, aten._log_softmax_backward_data.default):
        return operator(*arguments[:3], arguments[0].dtype).to(arguments[3])
    return operator(*arguments, **options)


def _written(target, result):
    if isinstance(target, OnCuda):
        target.held = result
    return target


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
