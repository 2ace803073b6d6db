"""Makes `from_pretrained` give back the model that the constructor builds."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn
from transformers import PreTrainedModel

from rawdet_hf.models.kept import forget_kept
from rawdet_hf.models.layers.casting import Conversion, castable_weights, casting_only
from rawdet_hf.models.runtime import mapped_device
from rawdet_hf.utils.errors import RawDetError


class RawPreTrainedModel(PreTrainedModel):
    """Parts initialise and freeze themselves in their constructors, as in plain PyTorch, before `post_init()`.

    Left alone, transformers would overwrite those values, thaw every weight on loading, and leave whatever a
    checkpoint lacks (a head for other classes, a new γ, a buffer that is not saved) as uninitialised memory.
    """

    main_input_name = "pixel_values"
    float32_parts: tuple[str, ...] = ()  # the endings of the names of parts that no cast may round
    _dtype = torch.float32

    def post_init(self) -> None:
        self._frozen_names = {name for name, weight in self.named_parameters() if not weight.requires_grad}
        self._apply(lambda tensor: tensor)  # under `dtype=`, the constructors made everything in that one
        super().post_init()

    @property
    def dtype(self) -> torch.dtype:
        """That of the weights that a cast reaches, which is the one that the model computes in."""
        return self._dtype

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        """`half()`, `to()` and their like all end here, also when they are called on a module around this one."""
        super()._apply(casting_only(castable_weights(self, self.float32_parts), fn), recurse)
        self._dtype = next((weight.dtype for weight in castable_weights(self, self.float32_parts)), self._dtype)
        return self

    def train(self, mode: bool = True) -> Self:
        forget_kept()
        return super().train(mode)

    def _init_weights(self, module: nn.Module) -> None:
        """The constructors have done it."""

    @classmethod
    def from_pretrained(
        cls, *args: Any, output_loading_info: bool = False, device_map: Any = None, **kwargs: Any
    ) -> Any:
        device = mapped_device(device_map)
        kwargs.setdefault("use_kernels", False)  # loading fetches and runs no code
        model, report = super().from_pretrained(*args, output_loading_info=True, **kwargs)
        model._initialise(set(unloaded_weights(report)))
        for name, weight in model.named_parameters():
            if name in model._frozen_names:
                weight.requires_grad_(False)
        model._complete(kwargs)
        model.to(device)
        return (model, report) if output_loading_info else model

    def _complete(self, options: dict[str, Any]) -> None:
        """Adds what the checkpoint only names. `options` are the keywords of `from_pretrained`."""

    @torch.no_grad()
    def _initialise(self, not_loaded: set[str]) -> None:
        not_saved = dict(self.named_buffers()).keys() - self.state_dict().keys()
        # A transformers model inside ours looks after its own tensors.
        nested = tuple(f"{name}." for name, part in self.named_modules() if name and isinstance(part, PreTrainedModel))
        names = {name for name in not_loaded | not_saved if not name.startswith(nested)}
        if names:
            with torch.random.fork_rng(devices=[]):
                fresh = type(self)(self.config)
            for name, value in chain(fresh.named_parameters(), fresh.named_buffers()):
                if name in names:
                    self.get_parameter_or_buffer(name).copy_(value)


def unloaded_weights(report: dict[str, Any]) -> list[str]:
    """From the report of `from_pretrained`: those that the file lacks, or holds in another shape."""
    return [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]


def check_loaded(source: str | Path, names: Sequence[str]) -> None:
    """`names` are weights that were not loaded. They would be random."""
    if names:
        raise RawDetError(f"{source} lacks the weight {min(names)} of its config; copy or download the model again")


def label_fields(names: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}


def class_names_of(config: Any) -> list[str]:
    return [config.id2label[index] for index in range(config.num_labels)]
