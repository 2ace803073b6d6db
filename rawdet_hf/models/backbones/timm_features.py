"""Any other timm model that has maps at strides 4, 8, 16 and 32."""

from collections.abc import Iterable

import timm
from torch import Tensor, nn

from rawdet_hf.models.backbones.base import STRIDES, Backbone, BackboneConfig
from rawdet_hf.models.backbones.weights import Weights
from rawdet_hf.utils.errors import RawDetError, unknown_name


def check_timm_name(name: str, other_names: Iterable[str]) -> None:
    # timm also takes a path or a Hub id here, which would let a config.json choose what is read.
    if ":" in name or not timm.is_model(name):
        nearest = unknown_name("backbone", name, [*other_names, *timm.list_models()])
        fallback = RawDetError(f"unknown backbone {name!r}; choose {', '.join(other_names)} or a timm model's name")
        raise nearest if "did you mean" in str(nearest) else fallback


class TimmFeatures(Backbone):
    def __init__(self, config: BackboneConfig, finest_stride: int) -> None:
        name = config.backbone
        options = {"drop_path_rate": config.drop_path_rate} if config.drop_path_rate else {}
        try:
            body = timm.create_model(name, features_only=True, **options)
        except (RuntimeError, TypeError) as error:
            raise RawDetError(f"timm cannot make feature maps from {name}: {error}; choose another backbone") from None
        strides = body.feature_info.reduction()
        if tuple(strides[-4:]) != STRIDES:
            raise RawDetError(f"{name} has maps at strides {strides}; choose a backbone with 4, 8, 16 and 32")
        if body.pretrained_cfg.get("fixed_input_size"):
            raise RawDetError(f"{name} takes one input size only; choose swin-t or a convolutional backbone")
        weights = body.pretrained_cfg.get("hf_hub_id") or f"timm/{name}"
        super().__init__(config, body, body.feature_info.channels()[-4:], weights, finest_stride)

    def stages(self) -> list[list[nn.Module]]:
        """Modules are taken in the order of their definition, and a stage ends with the one that gives its map."""
        ends = [_flat(name) for name in self.body.feature_info.module_name()[-4:]]
        stages: list[list[nn.Module]] = [[] for _ in range(5)]
        stage = 0
        for path, part in self.body.named_modules():
            name = _flat(path.removeprefix("model."))
            within = [index for index, end in enumerate(ends, 1) if f"{name}_".startswith(f"{end}_")]
            if any(True for _ in part.parameters(recurse=False)):
                stages[within[0] if within else min(stage + 1, 4) if stage else 0].append(part)
            stage = within[0] if within else stage
        return stages

    def stage_maps(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)[-4:]
        channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        return [level.permute(0, 3, 1, 2) for level in maps] if channels_last else maps

    def adapt(self, weights: Weights) -> Weights:
        """Takes what the feature extractor kept of a timm classifier."""
        given = {_flat(name): value for name, value in weights.items()}
        wanted = {f"body.{name}": _flat(name.removeprefix("model.")) for name in self.body.state_dict()}
        return {name: given[flat] for name, flat in wanted.items() if flat in given}


def _flat(name: str) -> str:
    """timm's feature extractors turn some dots of a module's name into underscores."""
    return name.replace(".", "_")
