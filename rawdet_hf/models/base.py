"""What every model shares: how it loads, its quantizer, and a detector's inputs and outputs."""

import copy
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_utils import local_torch_dtype
from transformers.utils import CONFIG_NAME, ModelOutput

from rawdet_hf.frontends.batch import RawBatch, group_id
from rawdet_hf.frontends.isp import ISPS
from rawdet_hf.frontends.isp.base import run_isp
from rawdet_hf.frontends.quantizer import Quantizer
from rawdet_hf.frontends.settings import QuantizerSettings, as_saved
from rawdet_hf.hub.config import Provenance
from rawdet_hf.hub.sensors import Sensor
from rawdet_hf.models.config_fields import checked_field, field_types
from rawdet_hf.models.layers.casting import HALF, Conversion, castable_weights, casting_only, in_own_dtype
from rawdet_hf.models.runtime import mapped_device
from rawdet_hf.models.saving.mixins import Publishable, PublishableModel
from rawdet_hf.models.saving.provenance import fields_of_format_1, saved_settings
from rawdet_hf.ops.structures import Detections, Targets
from rawdet_hf.utils.errors import RawDetError, unknown_name

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
Losses = dict[str, Tensor]


def borrowed(model: Any, lasting: bool = False) -> Any:
    """A copy that can be moved, cast or rebuilt. It shares the tensors' memory, unless it outlasts the call."""
    shared: dict[int, Any] = {}
    for part in model.modules():
        shared |= {id(hook): hook for hook in (*part._forward_hooks.values(), *part._forward_pre_hooks.values())}
        for tensor in filter(torch.is_tensor, chain(part.parameters(False), part.buffers(False), vars(part).values())):
            own = tensor.detach().clone() if lasting or tensor.is_inference() else tensor.detach()
            shared[id(tensor)] = nn.Parameter(own, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else own
    return copy.deepcopy(model, shared)


def load_every_weight(auto_class: Any, source: str | Path, **options: Any) -> Any:
    """One that its file lacks would be random. `options` are those of `from_pretrained`."""
    options |= {"trust_remote_code": False, "output_loading_info": True, "ignore_mismatched_sizes": True}
    model, report = auto_class.from_pretrained(source, **options)
    if names := _unloaded_weights(report):
        raise RawDetError(f"{source} lacks the weight {min(names)} of its config; copy or download the model again")
    return model


def _unloaded_weights(report: dict[str, Any]) -> list[str]:
    """From the report of `from_pretrained`: those that the file lacks, or holds in another shape."""
    return [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]


class RawInputConfig(Publishable, PreTrainedConfig):
    provenance: dict[str, Any] | None = None  # the fields of Provenance
    quantizer: dict[str, Any] | None = None  # the fields of QuantizerSettings
    isp: str | None = None  # a trainable ISP after the quantizer: "raod" or "raw-adapter"
    protocol: str = "calibrated"
    image_mean: tuple[float, ...] | list[float] = IMAGENET_MEAN
    image_std: tuple[float, ...] | list[float] = IMAGENET_STD
    sensors: dict[str, Any] | None = None  # by name, the fields of Sensor for each that it was trained on

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        parts = {
            "quantizer": QuantizerSettings | None,
            "provenance": Provenance | None,
            "sensors": dict[str, Sensor] | None,
        }
        for name, hint in (field_types(cls) | parts).items():
            if name in config_dict:
                checked_field(name, config_dict[name], hint, CONFIG_NAME)
        if config_dict.get("quantizer"):
            config_dict = config_dict | {"quantizer": as_saved(config_dict["quantizer"])}
        return super().from_dict(config_dict, **kwargs)

    def to_dict(self) -> dict[str, Any]:
        values = super().to_dict()
        if isinstance(values.get("quantizer"), dict) and values["quantizer"].get("curve") == "auto":
            values["quantizer"].setdefault("auto_version", QuantizerSettings.auto_version)  # or it would be read as 1
        return values

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.provenance and self.provenance.get("checksum") and "fields" not in self.provenance:  # format 1
            self.provenance = self.provenance | {"fields": fields_of_format_1(self)}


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


class RawInputModel(PublishableModel, PreTrainedModel):
    """A model that takes sensor counts, through a quantizer of its own.

    Parts initialise and freeze themselves in their constructors, as in plain PyTorch, before `post_init()`. Left
    alone, transformers would overwrite those values, thaw every weight on loading, and leave whatever a checkpoint
    lacks (a head for other classes, a new γ, a buffer that is not saved) as uninitialised memory.
    """

    main_input_name = "pixel_values"
    float32_parts: tuple[str, ...] = ("quantizer", "isp")  # the endings of the names of parts that no cast may round
    _dtype = torch.float32

    def __init__(self, config: RawInputConfig) -> None:
        super().__init__(config)
        if config.isp is not None and config.isp not in ISPS:
            raise unknown_name("ISP", config.isp, ISPS)
        with local_torch_dtype(torch.float32):  # `dtype=` changes the default, which would round γ as it is made
            self.quantizer = Quantizer(saved_settings(config))
            self.isp = None if config.isp is None else ISPS[config.isp]()

    @property
    def device(self) -> torch.device:
        """A frozen model behind a fixed curve has no weight until its detector is attached."""
        return next((weight.device for weight in self.parameters()), torch.device("cpu"))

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

    def _init_weights(self, module: nn.Module) -> None:
        """The constructors have done it."""

    @classmethod
    def from_pretrained(cls, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
        """`curve`, `bits` and `gamma` replace the saved quantizer's; `bits=None` leaves the curve unquantized."""
        changes = {name: kwargs.pop(name) for name in ("curve", "bits", "gamma") if name in kwargs}
        device = mapped_device(kwargs.pop("device_map", None))
        kwargs.setdefault("use_kernels", False)  # loading fetches and runs no code
        model, report = super().from_pretrained(*args, output_loading_info=True, **kwargs)
        model._initialise(set(_unloaded_weights(report)))
        for name, weight in model.named_parameters():
            if name in model._frozen_names:
                weight.requires_grad_(False)
        model._complete(kwargs)
        saved = model.to(device).quantizer.settings.curve
        if (changes.get("curve", saved) == "srgb") != (saved == "srgb"):
            raise RawDetError("a change between RAW and sRGB needs another processor too; use a command's --curve")
        if changes:
            change_quantizer(model, **changes)
        if (folder := Path(model.name_or_path)).is_dir():  # its processor stays in reach from another working folder
            model.name_or_path = str(folder.absolute())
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

    def pictures(self, batch: RawBatch) -> list[Tensor]:
        """B×3×H×W in about 0–1. The last is what the backbone sees, after those of an ISP's earlier stages."""
        return [self.quantizer(batch)] if self.isp is None else run_isp(self.isp, self.quantizer, batch)

    def images(self, batch: RawBatch) -> Tensor:
        """B×3×H×W, quantized and normalised, and 0 on the padding. An ISP's earlier pictures may follow the three."""
        if batch.black_level.dtype in HALF or batch.white_level.dtype in HALF:
            raise RawDetError("half precision rounds the black and white levels; cast the model only, not its inputs")
        *earlier, pictures = self.pictures(batch)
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
        readouts: Tensor | None = None,
        colour: Tensor | None = None,
        pixel_mask: Tensor | None = None,
    ) -> RawDetectorOutput:
        """Takes the processor's output. `labels` is B×G×5: xyxy and the class, which is −1 on padding."""
        batch = RawBatch(
            pixel_values,
            black_level,
            white_level,
            image_sizes,
            groups,
            overview,
            sensor_sizes,
            readouts,
            colour,
            pixel_mask,
        )
        targets = None if labels is None else Targets(labels[..., :4], labels[..., 4].long())
        losses, found = self.detect(self.images(batch), image_sizes, targets, labels is None or not self.training)
        outputs: dict[str, Any] = {}
        if losses is not None:
            outputs["loss_divisors"] = getattr(losses, "divisors", None)
            outputs.update(loss=torch.stack(list(losses.values())).sum(), loss_dict=dict(losses))
        if found is not None:
            outputs.update(boxes=found.boxes, scores=found.scores, class_labels=found.classes, image_sizes=image_sizes)
        return RawDetectorOutput(**outputs)


def change_quantizer(model: Any, **changes: Any) -> None:
    """`changes` are fields of `QuantizerSettings`. The others stay, unless the curve changes."""
    settings = model.quantizer.settings
    if changes.get("curve", settings.curve) != settings.curve:
        settings = QuantizerSettings(changes["curve"], settings.bits)  # one curve's γ means nothing to another
    settings = replace(settings, **changes)
    if "gamma" in changes:
        settings.check_has_gamma()
    set_quantizer(model, settings, keep_gamma="gamma" not in changes)


def set_quantizer(model: Any, settings: QuantizerSettings, keep_gamma: bool) -> None:
    """What was learned is kept under the same curve only. A new group's γ is the one that its frames had before."""
    old, new = model.quantizer, Quantizer(settings).to(model.device).train(model.training)
    is_same_curve = old.settings.curve == settings.curve and old.state_dict().keys() == new.state_dict().keys()
    if is_same_curve and settings.has_gamma:
        ids = torch.tensor([[group_id(name)] * 2 for name in settings.gamma_groups], device=model.device)
        is_same = old.settings.gamma_groups == settings.gamma_groups
        gammas = old.log_gamma if is_same else (old.gamma_shares(ids) * old.log_gamma).sum(1)
        new.load_state_dict(old.state_dict() | {"log_gamma": gammas if keep_gamma else new.log_gamma})
    model.quantizer, model.config.quantizer = new, asdict(settings)
