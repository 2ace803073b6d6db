"""The processor: files or frames in, a model's inputs out, and its boxes back to the picture."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypedDict, get_type_hints

import numpy as np
import torch
from torch import Tensor
from transformers import BaseImageProcessor, BatchFeature

from rawdet_hf.data.collate import batch_frames, batch_labels
from rawdet_hf.data.labels.types import xywh_to_corners
from rawdet_hf.hub.config import PROCESSOR_FILE
from rawdet_hf.models.config_fields import checked_field
from rawdet_hf.models.saving.mixins import PublishableProcessor
from rawdet_hf.ops.boxes import clip, extents
from rawdet_hf.sensor.demosaic import demosaic
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.protocols import Protocol, get_protocol
from rawdet_hf.sensor.reading import read_frame, read_picture
from rawdet_hf.sensor.readouts import (
    READOUT_SETTINGS,
    Planes,
    Readout,
    can_give,
    code_count,
    code_depth,
    default_readout,
    lacks_readout,
    overridden,
    read_out,
    settled,
)
from rawdet_hf.sensor.resizing import SHORT_SIDES, Resample, fitted_size, resize_frame
from rawdet_hf.utils.errors import RawDetError

FrameLike = RawFrame | str | os.PathLike[str] | Mapping[str, Any]


class _Settings(TypedDict, total=False):
    """What `from_pretrained` may override."""

    short_side: int
    max_long_side: int
    readout: Readout
    resample: Resample
    size_divisor: int


class RawInputs(BatchFeature):
    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes a dtype and ignores it: half precision would round counts, levels and boxes."""
        kwargs.pop("dtype", None)
        return super().to(*(value for value in args if not isinstance(value, torch.dtype)), **kwargs)


class RawDetImageProcessor(PublishableProcessor, BaseImageProcessor):
    """Sizes and pads sensor counts. It applies no curve: the quantizer belongs to the model."""

    valid_kwargs = _Settings
    model_input_names = (
        "pixel_values", "black_level", "white_level", "image_sizes", "sensor_sizes", "groups", "readouts", "colour",
        "pixel_mask",
    )  # fmt: skip

    def __init__(
        self,
        short_side: int = 800,
        max_long_side: int = 1333,
        resample: Resample | None = None,  # this and the next two say how the readout `blend` blends
        resample_gamma: float = 1.0,  # blends counts to this power, for weights that saw a curve before the resize
        demosaic: bool | None = None,
        srgb: bool = False,  # the model takes finished pictures
        size_divisor: int = 32,
        protocol: str = "calibrated",
        num_labels: int | None = None,
        readout: Readout | None = None,  # by default bin, or skip under the protocol "published"
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if short_side not in SHORT_SIDES:
            raise RawDetError(
                f"a short side of {short_side} is out of range; choose {SHORT_SIDES[0]} to {SHORT_SIDES[-1]}"
            )
        if min(max_long_side, size_divisor) < 1 or resample_gamma <= 0:
            raise RawDetError(
                f"max_long_side, size_divisor and resample_gamma must be above 0; correct {PROCESSOR_FILE}"
            )
        self.short_side = short_side
        self.max_long_side = max_long_side
        given = settled({"readout": readout, "resample": resample, "demosaic": demosaic})
        self.readout, self.resample, self.demosaic = (given or settled({"readout": default_readout(protocol)})).values()
        self.resample_gamma = resample_gamma
        self.srgb = srgb
        self.size_divisor = size_divisor
        self.protocol = protocol
        self.num_labels = num_labels

    @classmethod
    def from_dict(cls, image_processor_dict: dict[str, Any], **kwargs: Any) -> Any:
        for name, kind in get_type_hints(cls.__init__).items():
            if name in image_processor_dict:
                checked_field(name, image_processor_dict[name], kind, PROCESSOR_FILE)
        # The saved limit on the long side would undo a larger `short_side` given to `from_pretrained`.
        if "short_side" in kwargs and "max_long_side" not in kwargs:
            kwargs["max_long_side"] = cls(**image_processor_dict).changed(short_side=kwargs["short_side"]).max_long_side
        given = {name: kwargs.pop(name) for name in READOUT_SETTINGS if name in kwargs}
        return super().from_dict(overridden(image_processor_dict, given), **kwargs)

    def changed(self, **settings: Any) -> Self:
        """A copy with other settings. The limit on the long side follows a new short side."""
        if "short_side" in settings:
            settings.setdefault("max_long_side", round(self.max_long_side * settings["short_side"] / self.short_side))
        return type(self)(**overridden(vars(self), settings))

    def read(self, image: FrameLike, **layout: Any) -> RawFrame:
        """A frame from a path, a dataset row or a frame. `layout` is `read_raw`'s, for headerless files."""
        if isinstance(image, str | os.PathLike):
            # Weights depend on the protocol's levels. Its margins and turns would only misplace a user's boxes.
            protocol = Protocol(self.protocol, ignores_levels=get_protocol(self.protocol).ignores_levels)
            frame = read_picture(image) if self.srgb else read_frame(image, protocol=protocol, **layout)
        elif isinstance(image, Mapping):
            from rawdet_hf.data.storage.rows import decode_row

            frame = decode_row(image)
        elif isinstance(image, RawFrame):
            frame = image
        else:
            raise RawDetError(
                f"cannot take {type(image).__name__} as a frame: the model quantizes sensor counts itself; "
                "pass a path, a RawFrame, or a row of the `raw` config"
            )
        if frame.is_srgb != self.srgb:
            kinds = {True: "sRGB pictures", False: "RAW frames"}
            source = f"{image}: " if isinstance(image, str | os.PathLike) else ""
            remedy = "a RAW curve" if self.srgb else "--curve=srgb"
            raise RawDetError(f"{source}the model takes {kinds[self.srgb]}, not {kinds[frame.is_srgb]}; use {remedy}")
        if not can_give(frame.readout, self.readout) and not self.srgb and not frame.is_whole:
            raise lacks_readout("the frame", frame.readout, self.readout)
        if not self.srgb and frame.protocol != self.protocol:
            raise RawDetError(
                f"the frame was read under protocol {frame.protocol!r} and the model needs {self.protocol!r}; "
                f"pass the file's path, or use read_raw(..., protocol={self.protocol!r})"
            )
        return frame

    def fit(self, frame: RawFrame, short_side: int | None = None) -> RawFrame:
        """The frame, read out for a picture of the size that the model takes."""
        size = fitted_size(frame.size, short_side or self.short_side, self.max_long_side)
        if frame.is_srgb:
            return resize_frame(frame, size, "bilinear")
        if self.readout == "blend" and (self.resample, self.demosaic, self.resample_gamma) != ("bilinear", True, 1):
            return replace(self._blended(frame, size), readout="blend")
        return self._as_published(read_out(frame, size, self.readout))

    def batch(self, frames: Sequence[RawFrame]) -> dict[str, Tensor]:
        """A model's inputs, from frames that were fitted."""
        return batch_frames(frames, self.size_divisor, masks=self.readout == "full" and not self.srgb)

    def bits_sent(self, size: tuple[int, int], planes: Planes, bits: int | None) -> int:
        """What leaves the sensor for a frame of this full size, at the quantizer's depth."""
        picture = fitted_size(size, self.short_side, self.max_long_side)
        if self.srgb:
            return 24 * math.prod(picture)
        return code_count(planes, picture, self.readout, self.demosaic) * code_depth(bits, planes.white_level)

    def _blended(self, frame: RawFrame, size: tuple[int, int]) -> RawFrame:
        frame = demosaic(frame) if self.demosaic and frame.is_whole else frame
        if self.resample_gamma == 1:
            return self._as_published(resize_frame(frame, size, self.resample))
        curved = replace(frame, planes=np.power(frame.planes, self.resample_gamma, dtype=np.float32))
        curved = resize_frame(curved, size, self.resample)
        return replace(curved, planes=curved.planes ** (1 / self.resample_gamma))

    def _as_published(self, frame: RawFrame) -> RawFrame:
        keeps_copies = get_protocol(self.protocol).keeps_copies and self.readout in ("skip", "blend")
        return replace(frame, sampling=None) if keeps_copies else frame

    def preprocess(
        self,
        images: FrameLike | Sequence[FrameLike],
        annotations: Mapping[str, Any] | Sequence[Any] | None = None,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """`annotations` holds, for each frame, `{"annotations": [{"bbox", "category_id"}, ...]}` or the bare list.

        Boxes are COCO's xywh in pixels of the full-size picture, and `category_id` is a key of the model's `id2label`.
        """
        if return_tensors != "pt":
            raise RawDetError(f"return_tensors={return_tensors!r} is not supported; use 'pt'")
        listed = images if isinstance(images, Sequence) and not isinstance(images, str) else [images]
        frames = [self.fit(self.read(image)) for image in listed]
        if not frames:
            raise RawDetError("`images` is empty; pass at least one frame")
        inputs = self.batch(frames)
        if annotations is not None:
            records = [annotations] if isinstance(annotations, Mapping) else annotations
            if len(records) != len(frames):
                raise RawDetError(f"got {len(records)} annotation records for {len(frames)} frames; pass one for each")
            inputs["labels"] = batch_labels(frames, *zip(*map(self._read_annotations, records), strict=True))
        return RawInputs(inputs)

    def post_process_object_detection(
        self, outputs: Any, threshold: float = 0.5, target_sizes: Tensor | Sequence[Sequence[int]] | None = None
    ) -> list[dict[str, Tensor]]:
        """`scores`, `labels` and xyxy `boxes` for each frame, in pixels of `target_sizes` (pass `frame.size`)."""
        if outputs.boxes is None:
            raise RawDetError("a training step predicts no boxes; call model.eval(), or pass no labels")
        sizes = outputs.image_sizes if target_sizes is None else torch.as_tensor(target_sizes)
        if len(sizes) != len(outputs.boxes):
            raise RawDetError(f"got {len(sizes)} target sizes for {len(outputs.boxes)} frames; pass one for each")
        sizes, inputs = sizes.to(outputs.boxes), outputs.image_sizes.to(outputs.boxes)
        boxes = clip(outputs.boxes * extents(sizes / inputs), sizes)
        kept = (outputs.scores > threshold) & (outputs.class_labels >= 0)
        return [
            {"scores": scores[keep], "labels": labels[keep], "boxes": frame_boxes[keep]}
            for scores, labels, frame_boxes, keep in zip(outputs.scores, outputs.class_labels, boxes, kept, strict=True)
        ]

    def _read_annotations(self, record: Any) -> tuple[np.ndarray, np.ndarray]:
        try:
            objects = record["annotations"] if isinstance(record, Mapping) else record
            objects = [entry for entry in objects if not entry.get("iscrowd")]
            boxes = np.array([entry["bbox"] for entry in objects], np.float32).reshape(len(objects), 4)
            classes = np.array([entry["category_id"] for entry in objects], np.int64)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise RawDetError(
                f"cannot read the annotations ({error!r}); each object needs a four-number `bbox` and a `category_id`"
            ) from None
        if not np.isfinite(boxes).all():
            raise RawDetError("a `bbox` holds a number that is not finite; correct or remove it")
        unknown = classes[(classes < 0) | (classes >= (self.num_labels or np.inf))]
        if len(unknown):
            raise RawDetError(
                f"category_id {unknown[0]} is not in the model's id2label; number classes from 0, as there"
            )
        return xywh_to_corners(boxes), classes
