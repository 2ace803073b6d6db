"""The frozen detector as a model: it stores its quantizer, and names the detector behind it."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rawdet_hf.frontends.batch import inside_frames
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.hub.config import label_fields
from rawdet_hf.models.base import Losses, RawDetector, RawDetectorConfig, borrowed
from rawdet_hf.models.frozen.adapters import Queries
from rawdet_hf.models.frozen.changes import PREFIX, Baseline, restore_changes, saved_weights
from rawdet_hf.models.frozen.class_names import own_class_names
from rawdet_hf.models.frozen.stock import (
    HUB_OPTIONS,
    PROMPTED,
    adapt,
    as_stored,
    base_checksum,
    load_stock_detector,
    picture_settings,
    pin,
)
from rawdet_hf.models.patches.transformers import HEAD_NAMES, freeze
from rawdet_hf.models.runtime import mapped_device, named_dtype
from rawdet_hf.ops.boxes import clip, extents, from_centre_form
from rawdet_hf.ops.nms import best_pairs
from rawdet_hf.ops.set_prediction import set_loss
from rawdet_hf.ops.structures import Detections, Targets
from rawdet_hf.utils.errors import RawDetError

DEFAULT_BASE_MODEL = "openmmlab-community/mm_grounding_dino_tiny_o365v1_goldg_v3det"
DEFAULT_PROMPT = ("car", "truck", "tram", "person", "bicycle", "motorcycle", "bus")


class FrozenDetectorConfig(RawDetectorConfig):
    model_type = "rawdet_frozen"

    base_model: str = DEFAULT_BASE_MODEL  # a Hub id or a folder
    base_revision: str | None = None
    base_checksum: str | None = None  # of its weights, where it was a folder, which has no revision
    fixed_size: list[int] | None = None  # height and width, for a detector that takes only one size
    recompute_activations: bool = False  # less memory, for a second forward pass


class FrozenDetector(RawDetector):
    """Make one with `wrap` or `from_pretrained`. Its state dict has only the detector's weights that changed."""

    config_class = FrozenDetectorConfig
    float32_parts = (*RawDetector.float32_parts, *HEAD_NAMES, "text_backbone")  # that one runs outside autocast
    _keys_to_ignore_on_load_unexpected = (re.escape(PREFIX),)  # `_complete` loads them

    def __init__(self, config: FrozenDetectorConfig) -> None:
        super().__init__(config)
        # A second `from_pretrained` cannot run inside the first, so the detector is attached afterwards.
        self.stock: Any = None
        self.register_state_dict_post_hook(_omit_stock_weights)
        self.register_load_state_dict_post_hook(_expect_no_stock_weights)
        self.post_init()

    @classmethod
    def wrap(
        cls,
        base_model: Any = DEFAULT_BASE_MODEL,
        class_names: Sequence[str] | None = None,
        quantizer: QuantizerSettings | None = None,
        *,
        dtype: torch.dtype | str | None = None,
        device_map: Any = None,
        revision: str | None = None,
        **config_fields: Any,
    ) -> Self:
        """`base_model` is a Hub id, a folder, or a detector loaded from either, which stays as it is.

        Classes default to its own.
        `dtype`, `device_map`, `revision` and `HUB_OPTIONS` are those of `from_pretrained`. Without the first two, a
        name loads in float32 on the CPU, and a loaded detector keeps its own.
        """
        hub = {name: config_fields.pop(name) for name in HUB_OPTIONS if name in config_fields}
        is_name = isinstance(base_model, str | Path)
        if not is_name and not base_model.name_or_path:
            raise RawDetError("this detector has no folder that holds its processor; save both, and load it from there")
        source, revision = pin(str(base_model) if is_name else base_model.name_or_path, revision, **hub)
        if is_name:
            detector, own_dtype = load_stock_detector(source, revision, **hub)
            stored = None
        else:
            stored, own_dtype = as_stored(source, revision, **hub), base_model.dtype
            detector = borrowed(base_model, lasting=True)
        device = mapped_device(device_map) or detector.device
        dtype = own_dtype if dtype == "auto" else named_dtype(dtype or detector.dtype)
        if class_names is None:
            prompted = detector.config.model_type in PROMPTED
            class_names = DEFAULT_PROMPT if prompted else own_class_names(detector.config.id2label)
        config = FrozenDetectorConfig(
            base_model=source,
            base_revision=revision,
            base_checksum=None if revision else base_checksum(source, revision),
            **label_fields(class_names),
            quantizer=asdict(quantizer or QuantizerSettings("auto", bits=8)),
            **picture_settings(source, revision, **hub),
            **config_fields,
        )
        freeze(detector)
        detector.baseline = Baseline(detector if stored is None else freeze(stored.to(own_dtype)))
        if stored is not None:
            detector.baseline.compare(detector)
        return cls(config).attach(detector, **hub).to(device, dtype).eval()

    def attach(self, detector: Any, **hub: Any) -> Self:
        """Makes a detector that is frozen look for the config's classes."""
        self.stock = adapt(detector, self.config, **hub).to(detector.device).eval()
        return self

    def _complete(self, options: dict[str, Any]) -> None:
        config, hub = self.config, {name: options[name] for name in HUB_OPTIONS if name in options}
        detector, _ = load_stock_detector(config.base_model, config.base_revision, **hub)
        if config.base_checksum or not config.base_revision:
            found = base_checksum(config.base_model, config.base_revision, **hub)
            if config.base_checksum not in (None, found):
                raise RawDetError(
                    f"{config.base_model} holds other weights or labels than when {self.name_or_path} was saved; "
                    "put those back, or fit the quantizer again"
                )
            config.base_checksum = found
        detector.baseline = Baseline(freeze(detector))
        where = {name: options[name] for name in ("revision", "subfolder") if options.get(name)}
        restore_changes(detector, saved_weights(self.name_or_path, hub | where), self.name_or_path)
        self.attach(detector, **hub).to(detector.device, config.dtype)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        detector = self.stock and self.stock.detector
        if detector is None or fn(torch.empty(0, dtype=self.dtype)).dtype == self.dtype:
            return super()._apply(fn, recurse)
        detector.baseline.compare(detector)
        super()._apply(fn, recurse)
        detector.baseline.follow_cast(detector)
        return self

    def _save(self, *args: Any, **kwargs: Any) -> None:
        if self.stock is not None:
            self.stock.detector.baseline.check_fits(self.stock.detector, self.config.base_model)
            self.stock.detector.baseline.compare(self.stock.detector)
        kwargs["save_original_format"] = False  # it would rename the detector's weights
        super()._save(*args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.stock is not None:
            self.stock.eval()  # its dropout would only add noise to the few gradients we want
        return self

    def detect(
        self, images: Tensor, image_sizes: Tensor, targets: Targets | None, predict: bool
    ) -> tuple[Losses | None, Detections | None]:
        queries = self.stock(images, image_sizes, inside_frames(image_sizes, images.shape[-2:])[:, 0])
        with torch.autocast(images.device.type, enabled=False):
            boxes = from_centre_form(queries.boxes) * extents(image_sizes)
            losses = None
            if targets is not None:
                # Our own loss, on our classes alone: the stock one would count every chair it finds as an error.
                classes = targets.classes.where(self.stock.known[targets.classes], -1)
                losses = set_loss(
                    queries.logits, boxes, Targets(targets.boxes, classes), image_sizes, training=self.training
                )
            return losses, self._best(queries, clip(boxes, image_sizes)) if predict else None

    def _best(self, queries: Queries, boxes: Tensor) -> Detections:
        scores = queries.logits.sigmoid() * (1 if queries.eligible is None else queries.eligible)
        found = best_pairs(boxes, scores, self.config.max_detections)
        return found._replace(classes=found.classes.where(found.scores > 0, -1))


def _omit_stock_weights(model: FrozenDetector, state: dict[str, Tensor], prefix: str, __: Any) -> None:
    for key in [key for key in state if key.startswith(f"{prefix}stock.")]:
        del state[key]
    if model.stock is not None:
        changes = model.stock.detector.baseline.to_save(model.stock.detector)
        state.update({f"{prefix}{PREFIX}{name}": tensor for name, tensor in changes.items()})


def _expect_no_stock_weights(_: Any, keys: Any) -> None:
    keys.missing_keys[:] = [key for key in keys.missing_keys if "stock" not in key.split(".")]
