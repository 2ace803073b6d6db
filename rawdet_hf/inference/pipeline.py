"""The `raw-object-detection` pipeline."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import AutoModelForObjectDetection, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from rawdet_hf.inference.groups import Grouping
from rawdet_hf.inference.options import DetectOptions, GroupOptions, QuantizerOptions, SizeOptions
from rawdet_hf.models.base import RawDetector, RawDetectorConfig, borrowed, load_every_weight
from rawdet_hf.models.frozen.detector import DEFAULT_BASE_MODEL, FrozenDetector
from rawdet_hf.models.frozen.stock import HUB_OPTIONS, load_stock_detector
from rawdet_hf.models.layers.folding import folded_weights
from rawdet_hf.models.loading import default_processor, naming_damage, read_config, reconfigure
from rawdet_hf.models.processing import FrameLike
from rawdet_hf.models.runtime import choose_precision
from rawdet_hf.models.saving.mixins import Publishable
from rawdet_hf.sensor.formats.layout import LayoutOptions
from rawdet_hf.utils.errors import RawDetError, logger, say, unknown_name
from rawdet_hf.utils.options import convert_values, held_types

TASK = "raw-object-detection"
LAYOUT, GROUPS = tuple(held_types(LayoutOptions)), tuple(held_types(GroupOptions))
CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass
class NamedModel:
    """What `pipeline()` takes for the model's class. It loads nothing, and leaves that to the pipeline.

    `pipeline()` would swallow our errors and then load a faulty detector by its stock class. Nor does it tell a
    pipeline the token, the cache or the revision, which a stock detector's tokenizer and commit need too.
    """

    name: str
    options: dict[str, Any]
    device = None  # `pipeline()` asks for it

    @classmethod
    def from_pretrained(
        cls, name: str, trust_remote_code: Any = None, _from_pipeline: Any = None, **options: Any
    ) -> Self:
        options["dtype"] = options.pop("torch_dtype", options.get("dtype"))
        return cls(name, {key: value for key, value in options.items() if value is not None})


class RawObjectDetectionPipeline(Publishable, Pipeline):
    """Takes paths, frames or `raw` rows, and answers as `object-detection` does, in the full-size picture's pixels.

    A stock detector is wrapped frozen. `curve`, `bits`, `gamma`, `readout`, `classes`, `max_detections` and
    `precision` are set when the pipeline is made; `threshold`, `short_side`, `sensor`, `time`, `tile` with its size
    and overlap, and a headerless file's layout also in a call.
    """

    _load_image_processor = True
    _load_processor = _load_video_processor = _load_feature_extractor = _load_tokenizer = False

    def __init__(self, model: Any, image_processor: Any, precision: str = "auto", **kwargs: Any) -> None:
        classes = kwargs.pop("classes", None)
        options = {name: kwargs.pop(name) for name in HUB_OPTIONS if name in kwargs}
        if isinstance(model, NamedModel):
            model, options = model.name, options | model.options
            where = {name: options[name] for name in ("revision", "subfolder", *HUB_OPTIONS) if name in options}
            with naming_damage(model):
                if isinstance(read_config(model, **where), RawDetectorConfig):
                    model = load_every_weight(AutoModelForObjectDetection, model, **options)
                elif own := {name: options.pop(name) for name in options.keys() - {"dtype", "device_map", *where}}:
                    # Such as `attn_implementation`, which is the stock class's to take.
                    model = load_stock_detector(model, **{"revision": None} | where | own)[0]
        if not isinstance(model, RawDetector):
            with naming_damage(getattr(model, "name_or_path", model)):
                model = FrozenDetector.wrap(model, classes, **options)
            image_processor = default_processor(model)
        elif classes is not None and list(classes) != list(model.config.id2label.values()):
            raise RawDetError("this model was saved with its classes; leave out `classes`, or name a stock detector")
        if "device_map" in options:
            kwargs.setdefault("device", model.device)  # or the stock constructor would move it to the first GPU
        changes = QuantizerOptions(**{name: kwargs.pop(name, None) for name in held_types(QuantizerOptions)})
        most = convert_values(DetectOptions, {"max_detections": kwargs.pop("max_detections", None)})["max_detections"]
        is_changed = bool(most) or changes != QuantizerOptions()
        own = borrowed(model, lasting=is_changed)  # the stock constructor may move it
        own.config.max_detections, self._said = most or own.config.max_detections, set[str]()
        super().__init__(own, image_processor=reconfigure(own, image_processor, **vars(changes)), **kwargs)
        if not is_changed and own.device == model.device:
            self.model = model
        self.precision = choose_precision(precision, own.device)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with folded_weights():
            return super().__call__(*args, **kwargs)

    def _save(self, folder: Path, **kwargs: Any) -> None:
        """The stock method would also copy this file, and make every later load ask for trust."""
        self.model.save_pretrained(folder, **kwargs)
        self.image_processor.save_pretrained(folder)

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        known = (*LAYOUT, *GROUPS, *held_types(SizeOptions), "threshold")
        for name in kwargs.keys() - known:
            raise unknown_name("pipeline argument", name, known)
        forward = {name: value for name, value in kwargs.items() if name not in (*LAYOUT, *GROUPS)}
        return {name: value for name, value in kwargs.items() if name != "threshold"}, forward, {}

    def _predictor(self, **sizes: Any) -> Any:
        from rawdet_hf.inference.predictor import Predictor  # its import starts transformers, which imports this module

        options, processor = SizeOptions(**sizes), self.image_processor
        processor = processor.changed(short_side=options.short_side) if options.short_side else processor
        return Predictor(self.model, processor, self.precision).tiled(options.tiling)

    def preprocess(self, image: FrameLike, **options: Any) -> dict[str, Any]:
        layout = {name: options.pop(name) for name in LAYOUT if name in options}
        grouping = Grouping(self.model, GroupOptions(**{name: options.pop(name, None) for name in GROUPS}))
        frame = grouping(self.image_processor.read(image, **layout), image)
        if (used := grouping.used(frame)) and (words := grouping.in_words(*used)) not in self._said:
            self._said.add(words)
            say(words)
        return {"frames": self._predictor(**options).fit(frame)}

    def _forward(self, inputs: dict[str, Any], threshold: float | None = None, **options: Any) -> dict[str, Any]:
        predictor = self._predictor(**options)
        threshold = predictor.default_threshold if threshold is None else threshold
        convert_values(DetectOptions, {"threshold": threshold})
        frames = inputs["frames"]  # a list under batch_size > 1
        found = predictor(frames if isinstance(frames, list) else [frames], threshold)
        if threshold and any(map(predictor.is_full, found)):
            logger.warning(
                "a frame reached the limit of %d boxes; `max_detections` raises it", self.model.config.max_detections
            )
        records = [prediction._asdict() for prediction in found]
        return {"found": records if isinstance(frames, list) else records[0]}

    def postprocess(self, outputs: dict[str, Any]) -> list[dict[str, Any]]:
        found, names = outputs["found"], self.model.config.id2label
        return [
            {"score": float(score), "label": names[int(label)], "box": dict(zip(CORNERS, map(round, box), strict=True))}
            for box, score, label in zip(found["boxes"].tolist(), found["scores"], found["classes"], strict=True)
        ]


PIPELINE_REGISTRY.register_pipeline(
    TASK,
    pipeline_class=RawObjectDetectionPipeline,
    pt_model=NamedModel,
    default={"model": (DEFAULT_BASE_MODEL, "main")},
    type="image",
)
