"""A model, ready to turn frames into boxes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import signature

import numpy as np
import torch
from xxhash import xxh3_64_hexdigest

from rawdet_hf.data.collate import batch_frames, raw_batch
from rawdet_hf.data.storage.info import DatasetInfo
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.hub.config import class_names_of
from rawdet_hf.inference.options import PredictorOptions, QuantizerOptions
from rawdet_hf.models.base import RawDetector
from rawdet_hf.models.frozen.adapters import OwlAdapter
from rawdet_hf.models.frozen.detector import DEFAULT_BASE_MODEL
from rawdet_hf.models.loading import load_detector, reconfigure
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.models.runtime import autocast, choose_precision
from rawdet_hf.models.saving.provenance import deciding_fields, weights_checksum
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.readouts import Planes
from rawdet_hf.utils.errors import logger, worded
from rawdet_hf.utils.memory import LESS_MEMORY, Halving, naming_memory
from rawdet_hf.utils.options import choose_device

_PROCESSOR_SETTINGS = signature(RawDetImageProcessor).parameters.keys()


class Predictor:
    def __init__(
        self,
        model: RawDetector,
        processor: RawDetImageProcessor,
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        self.model, self.processor = model, processor
        self.batch_size = batch_size or (1 if model.device.type == "cpu" else 8)  # on a CPU, more only spill the cache
        self.precision = choose_precision(precision, model.device)
        self.memory_remedy, self._halving = LESS_MEMORY, Halving()

    @property
    def class_names(self) -> list[str]:
        return class_names_of(self.model.config)

    @property
    def default_threshold(self) -> float:
        """OWL's scores stay under 0.5 even for a plain object."""
        return 0.3 if isinstance(getattr(self.model, "stock", None), OwlAdapter) else 0.5

    @property
    def settings(self) -> dict[str, int | str]:
        """What results should record beyond the quantizer, the size and the precision."""
        return {"isp": self.model.config.isp} if self.model.config.isp else {}

    def checksum(self) -> str:
        """Of all that decides its boxes."""
        config = self.model.config
        settings = deciding_fields(config), config.quantizer, self.class_names, self.precision, self.settings
        sizes = {name: value for name, value in vars(self.processor).items() if name in _PROCESSOR_SETTINGS}
        return xxh3_64_hexdigest(json.dumps([weights_checksum(self.model), settings, sizes], sort_keys=True).encode())

    def is_full(self, found: Prediction) -> bool:
        """The model gives no more boxes than this, so the frame may hold more objects."""
        return len(found.scores) >= self.model.config.max_detections

    def bits_sent(self, size: tuple[int, int], planes: Planes) -> int:
        """What leaves the sensor for one frame of this full size."""
        return self.processor.bits_sent(size, planes, self.model.quantizer.settings.bits)

    def seen(self, frame: RawFrame) -> RawFrame:
        """The picture that the detector gets of the whole frame, after the quantizer and any ISP."""
        fitted, model = self.processor.fit(frame), self.model
        with torch.no_grad(), autocast(model.device, self.precision), _evaluating(model):
            picture = model.pictures(raw_batch([fitted], model.device))[-1][0]
        planes = (picture[[0, 1, 1, 2]].clamp(0, 1) * 255).round().byte().cpu().numpy()
        return RawFrame(planes, np.zeros(4), 255, frame.size, is_mosaic=False, is_srgb=True)

    def tiled(self, tiling: tuple[int, int] | None) -> "Predictor":
        from rawdet_hf.inference.tiling import TiledPredictor

        return TiledPredictor(self, *tiling) if tiling else self

    def fit(self, frame: RawFrame) -> RawFrame:
        return self.processor.fit(frame)

    def __call__(
        self, frames: Sequence[RawFrame], threshold: float = 0.0, whole: RawFrame | None = None
    ) -> list[Prediction]:
        """`frames` come from `fit`. Boxes are in pixels of each frame's full size.

        Where `frames` are tiles, per-frame statistics come from `whole`, the fitted frame that holds them.
        """
        with naming_memory(f"on {self.model.device} for a single frame", self.memory_remedy):
            parts = self._halving(lambda part: self._predict_at_once(part, threshold, whole), frames)
        return [prediction for part in parts for prediction in part]

    @torch.no_grad()
    def _predict_at_once(
        self, frames: Sequence[RawFrame], threshold: float, whole: RawFrame | None
    ) -> list[Prediction]:
        device = self.model.device
        inputs = {name: tensor.to(device) for name, tensor in self.processor.batch(frames).items()}
        if whole is not None:
            inputs["overview"] = batch_frames([whole], 1)["pixel_values"].to(device).expand(len(frames), -1, -1, -1)
        with autocast(device, self.precision), _evaluating(self.model):
            outputs = self.model(**inputs)
        found = self.processor.post_process_object_detection(outputs, threshold, [frame.size for frame in frames])
        return [Prediction(*(entry[key].cpu().numpy() for key in ("boxes", "scores", "labels"))) for entry in found]


@contextmanager
def _evaluating(model: RawDetector) -> Iterator[None]:
    """The model may be one that its owner is training."""
    training = [part for part in model.modules() if part.training]
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True


def report_full(names: Sequence[str], predictor: Predictor, how: str = "reached") -> None:
    if names:
        frames = names[0] + f" and {len(names) - 1:,} more frames" * (len(names) > 1)
        most = predictor.model.config.max_detections
        logger.warning("%s", worded(f"{frames} {how} the limit of {most} boxes; --max-detections raises it"))


def load_predictor(
    options: PredictorOptions,
    source: str | None,
    class_names: Sequence[str] | None = None,
    data: DatasetInfo | None = None,
) -> Predictor:
    """A loaded model that is on an accelerator runs there, unless the options name a device."""
    device = choose_device(options.device)
    protocol, readout = (data.protocol, data.readout) if data else ("calibrated", None)
    model, processor = load_detector(source or DEFAULT_BASE_MODEL, class_names, protocol, readout)
    processor = reconfigure(model, processor, options.short_side, **options.values_of(QuantizerOptions))
    model.config.max_detections = options.max_detections or model.config.max_detections
    if options.device or model.device.type == "cpu":
        model.to(device)
    return Predictor(model, processor, options.precision, options.batch_size).tiled(options.tiling)
