"""What every detector shares: its quantizer, its inputs and its outputs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.modeling_utils import local_torch_dtype
from transformers.utils import ModelOutput

from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.frontends.isp.base import run_isp
from rawdet_hf.frontends.isp.catalog import build_isp
from rawdet_hf.frontends.quantizer import Quantizer
from rawdet_hf.models.layers.casting import HALF, in_own_dtype
from rawdet_hf.models.pretrained import RawPreTrainedModel
from rawdet_hf.models.requantizing import change_quantizer
from rawdet_hf.models.saving.mixins import Publishable, PublishableModel
from rawdet_hf.models.saving.provenance import saved_settings
from rawdet_hf.ops.structures import Detections, Targets
from rawdet_hf.utils.errors import RawDetError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
Losses = dict[str, Tensor]


class RawInputConfig(Publishable, PreTrainedConfig):
    provenance: dict[str, Any] | None = None  # the fields of Provenance
    quantizer: dict[str, Any] | None = None  # the fields of QuantizerSettings
    isp: str | None = None  # a trainable ISP after the quantizer: "raod" or "raw-adapter"
    protocol: str = "calibrated"
    image_mean: tuple[float, ...] | list[float] = IMAGENET_MEAN
    image_std: tuple[float, ...] | list[float] = IMAGENET_STD


class RawDetectorConfig(RawInputConfig):
    """Class names are in `id2label`, as for any transformers detector."""

    keys_to_ignore_at_inference = ["loss_divisors"]  # noqa: RUF012  (no predictions; Trainer adds a list to it)
    max_detections: int = 100


@dataclass
class RawDetectorOutput(ModelOutput):
    """Losses are set when labels were passed; boxes are set unless the call was a training step."""

    loss: Tensor | None = None
    loss_dict: Losses | None = None
    boxes: Tensor | None = None  # B×K×4, xyxy in pixels of the input
    scores: Tensor | None = None  # B×K
    class_labels: Tensor | None = None  # B×K, −1 on padding
    image_sizes: Tensor | None = None  # B×2
    loss_divisors: Losses | None = None  # what each term is a mean over, such as the objects; if None, the frames


class RawInputModel(PublishableModel, RawPreTrainedModel):
    """A model that takes sensor counts, through a quantizer of its own."""

    float32_parts: tuple[str, ...] = ("quantizer", "isp")

    def __init__(self, config: RawInputConfig) -> None:
        super().__init__(config)
        with local_torch_dtype(torch.float32):  # `dtype=` changes the default, which would round γ as it is made
            self.quantizer = Quantizer(saved_settings(self))
            self.isp = None if config.isp is None else build_isp(config.isp)

    @property
    def device(self) -> torch.device:
        """A frozen model behind a fixed curve has no weight until its detector is attached."""
        return next((weight.device for weight in self.parameters()), torch.device("cpu"))

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """`curve`, `bits` and `gamma` replace the saved quantizer's; `bits=None` leaves the curve unquantized."""
        changes = {name: kwargs.pop(name) for name in ("curve", "bits", "gamma") if name in kwargs}
        loaded = super().from_pretrained(*args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded  # a tuple under output_loading_info
        saved = model.quantizer.settings.curve
        if (changes.get("curve", saved) == "srgb") != (saved == "srgb"):
            raise RawDetError("a change between RAW and sRGB needs another processor too; use a command's --curve")
        if changes:
            change_quantizer(model, **changes)
        return loaded

    def images(self, batch: RawBatch) -> Tensor:
        """B×3×H×W, quantized and normalised, and 0 on the padding. An ISP's earlier pictures may follow the three."""
        if batch.black_level.dtype in HALF or batch.white_level.dtype in HALF:
            raise RawDetError("half precision rounds the black and white levels; cast the model only, not its inputs")
        *earlier, pictures = [self.quantizer(batch)] if self.isp is None else run_isp(self.isp, self.quantizer, batch)
        colours = zip(pictures.unbind(1), self.config.image_mean, self.config.image_std, strict=True)
        inside = batch.inside()[:, 0]
        # Not a product: on the padding, a layer norm's gradient can overflow fp16, and ∞ · 0 would reach γ.
        channels = [((colour - mean) / std).where(inside, 0.0) for colour, mean, std in colours]
        if hasattr(getattr(self, "backbone", None), "side_path"):
            channels += [colour * inside for picture in earlier for colour in picture.unbind(1)]
        # Stacked last and permuted, the result is channels-last, which convolutions run fastest on.
        return torch.stack(channels, -1).permute(0, 3, 1, 2)


class RawDetector(RawInputModel):
    """A subclass builds its parts, calls `post_init()`, and implements `detect`."""

    config_class = RawDetectorConfig
    has_several_divisors = False  # its loss terms are means over different things

    def detect(
        self, images: Tensor, image_sizes: Tensor, targets: Targets | None, predict: bool
    ) -> tuple[Losses | None, Detections | None]:
        """Weighted loss terms if there are targets, and detections if `predict`, from normalised B×3×H×W images."""
        raise NotImplementedError

    @in_own_dtype
    def forward(
        self,
        pixel_values: Tensor,
        black_level: Tensor,
        white_level: Tensor,
        image_sizes: Tensor,
        groups: Tensor | None = None,
        labels: Tensor | None = None,
        overview: Tensor | None = None,
        sensor_sizes: Tensor | None = None,
    ) -> RawDetectorOutput:
        """Takes the processor's output. `labels` is B×G×5: xyxy and the class, which is −1 on padding."""
        images = self.images(
            RawBatch(pixel_values, black_level, white_level, image_sizes, groups, overview, sensor_sizes)
        )
        targets = None if labels is None else Targets(labels[..., :4], labels[..., 4].long())
        losses, found = self.detect(images, image_sizes, targets, predict=labels is None or not self.training)
        outputs: dict[str, Any] = {}
        if losses is not None:
            outputs["loss_divisors"] = getattr(losses, "divisors", None)
            outputs.update(loss=torch.stack(list(losses.values())).sum(), loss_dict=dict(losses))
        if found is not None:
            outputs.update(boxes=found.boxes, scores=found.scores, class_labels=found.classes, image_sizes=image_sizes)
        return RawDetectorOutput(**outputs)
