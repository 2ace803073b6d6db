"""What every backbone offers: maps, a pooled feature, freezing, layer depths and pre-trained weights."""

from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from transformers import PreTrainedConfig

from rawdet_hf.models.backbones.weights import Weights, check_fit, read_weights
from rawdet_hf.utils.errors import RawDetError

STRIDES = (4, 8, 16, 32)


class BackboneConfig(PreTrainedConfig):
    backbone: str = "r50"  # "r18", "r50", "convnext-t", "swin-t", or a timm name
    # −1 trains everything, 0 freezes the stem, n also the first n stages.
    # None is 1 for a ResNet with frozen batch norm, and otherwise −1.
    frozen_stages: int | None = None
    freeze_batch_norm: bool = True  # keeps the running statistics; turn it off to train from scratch
    train_batch_norm_affine: bool = True
    drop_path_rate: float | None = None  # None is 0.4 for ConvNeXt, 0.2 for Swin, and otherwise 0


class Backbone(nn.Module):
    """Gives a map for each of `strides`. `body` is a timm model; `norms` holds a norm for each stage's output."""

    num_layers = 6  # `layer_id` lies in 0 … num_layers − 1

    def __init__(
        self, config: BackboneConfig, body: Any, widths: Sequence[int], default_weights: str, finest_stride: int
    ) -> None:
        super().__init__()
        self.name, self.default_weights = config.backbone, default_weights
        self.body = body
        self.first_stage = STRIDES.index(finest_stride)
        self.channels, self.strides = list(widths[self.first_stage :]), list(STRIDES[self.first_stage :])
        self.norms = nn.ModuleList(self.output_norm(width) for width in widths)
        self.norms[: self.first_stage].requires_grad_(False)  # unused, so they would get no gradient

        frozen_stages = self.default_frozen_stages(config) if config.frozen_stages is None else config.frozen_stages
        if not -1 <= frozen_stages <= len(STRIDES):
            raise RawDetError(f"cannot freeze {frozen_stages} stages; choose −1 (none) to {len(STRIDES)}")
        self._held: list[nn.Module] = []  # parts that stay in evaluation mode
        for stage in self.stages()[: frozen_stages + 1]:
            self._held += [part.requires_grad_(False) for part in stage]
        for norm in (part for part in self.modules() if isinstance(part, _BatchNorm)):
            if not config.train_batch_norm_affine:
                norm.requires_grad_(False)
        self.freeze_batch_norm = config.freeze_batch_norm
        self.train()

    def stages(self) -> list[list[nn.Module]]:
        """The modules of the stem, then those of each of the four stages."""
        raise NotImplementedError

    def stage_maps(self, images: Tensor) -> list[Tensor]:
        """The four stages' B×C×H×W outputs, before `norms`."""
        raise NotImplementedError

    def output_norm(self, width: int) -> nn.Module:
        return nn.Identity()

    def default_frozen_stages(self, config: BackboneConfig) -> int:
        return -1

    def adapt(self, weights: Weights) -> Weights:
        """Renames a classifier's or a detector's backbone weights to this module's, leaving out the classifier."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.normalise(self.stage_maps(images))

    def normalise(self, maps: list[Tensor]) -> list[Tensor]:
        return [self.norms[stage](maps[stage]) for stage in range(self.first_stage, len(maps))]

    def pooled(self, images: Tensor) -> Tensor:
        """B×C: the feature of the classifier that the weights came from, without the cost of the output norms."""
        return self.pool(self.stage_maps(images)[-1])

    def pool(self, last_map: Tensor) -> Tensor:
        """B×C, from the last of `stage_maps`."""
        return self.norms[-1](last_map).mean((2, 3))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.modules():
            if part in self._held or (self.freeze_batch_norm and isinstance(part, _BatchNorm)):
                part.eval()
        return self

    def layer_id(self, parameter_name: str) -> int:
        """A parameter's depth, for a rate of decay^(num_layers − 1 − id). What follows the stages is deepest.

        The name is as the whole model gives it, with `backbone.` in front, or as this module does.
        """
        name = parameter_name.removeprefix("backbone.")
        if not name.startswith("body."):
            return self.num_layers - 1
        weight = self.get_parameter(name)
        holds = (any(weight is own for part in layer for own in part.parameters()) for layer in self.layers())
        return next((depth for depth, found in enumerate(holds) if found), self.num_layers - 1)

    def layers(self) -> list[list[nn.Module]]:
        """The modules of each `layer_id` but the last."""
        return self.stages()

    def load_pretrained(self, source: str | None = None, **hub: Any) -> None:
        """Loads ImageNet weights, or those of a Hub id or folder written by timm, transformers or this package.

        `hub` takes `token`, `cache_dir`, `revision` and `local_files_only`.
        """
        source = source if isinstance(source, str) else str(source or self.default_weights)
        weights = read_weights(source, **hub)
        if any(name.startswith("backbone.body.") for name in weights):
            weights = {k.removeprefix("backbone."): v for k, v in weights.items() if k.startswith("backbone.")}
        else:
            weights = self.adapt(weights)
        self.load_weights(weights, source)

    def load_weights(self, weights: Weights, source: str) -> None:
        """Takes this module's own names. A classifier has no norms on its earlier stages, so those may be absent."""
        own = self.state_dict()
        optional = {k: v for k, v in own.items() if k.startswith("norms.") or k.endswith("num_batches_tracked")}
        weights = optional | weights
        check_fit(weights, own, f"{source} does not fit the backbone {self.name}", "choose weights of that backbone")
        self.load_state_dict(weights)
