"""A detector as one ONNX graph, from sensor counts to boxes."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rawdet_hf.frontends.auto.reconstruction import Reconstruction
from rawdet_hf.frontends.batch import group_id
from rawdet_hf.hub.config import class_names_of
from rawdet_hf.models.base import RawDetector, borrowed
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.detectors.dense import DenseDetector
from rawdet_hf.models.detectors.yolo.base import Yolo
from rawdet_hf.models.layers.folding import fold_in_place
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.ops.anchors import PAD_MULTIPLE
from rawdet_hf.tools.export.options import MAX_SIDE
from rawdet_hf.utils.errors import RawDetError

OPSET = 18
OUTPUTS = ("boxes", "scores", "class_labels")
EXPORTABLE = (DenseDetector, Yolo)


class _Graph(nn.Module):
    def __init__(self, model: RawDetector, input_names: list[str]) -> None:
        super().__init__()
        self.model, self.input_names = model, input_names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(**dict(zip(self.input_names, inputs, strict=True)))
        return tuple(outputs[name] for name in OUTPUTS)


def check_exportable(model: RawDetector) -> None:
    if not isinstance(model, EXPORTABLE):
        name = next((name for name, kind in DETECTORS.items() if type(model) is kind), None)
        able = ", ".join(name for name, kind in DETECTORS.items() if issubclass(kind, EXPORTABLE))
        raise RawDetError(
            f"cannot export {name or f'the frozen {model.config.base_model}'} to ONNX; "
            f"use one of {able}, or --out=F.csv for its curve alone"
        )
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise RawDetError("exporting needs the onnx extra; run `pip install 'rawdet-hf[onnx]'`")


def export_onnx(
    model: RawDetector, processor: RawDetImageProcessor, path: Path, size: tuple[int, int] | None = None
) -> None:
    """The graph takes the processor's output for one frame, with float32 counts of any size or of `size`."""
    check_exportable(model)
    if size is None and "swin" in model.config.backbone:
        raise RawDetError(f"the windows of {model.config.backbone} depend on the input's size; fix it with --size=H,W")
    height, width = size or (23 * PAD_MULTIPLE, 29 * PAD_MULTIPLE)
    inputs = {
        "pixel_values": torch.zeros(1, 4, height, width),
        "black_level": torch.zeros(1, 4),
        "white_level": torch.ones(1),
        "image_sizes": torch.tensor([[height, width]]),
        "sensor_sizes": torch.tensor([[height, width]]),
    }
    is_learned = isinstance(getattr(model.quantizer, "reconstruction", None), Reconstruction)
    if is_learned or (processor.readout in ("bin", "full") and not processor.srgb):
        inputs["readouts"] = torch.zeros(1, 2, dtype=torch.long)
    if is_learned:
        inputs["colour"] = torch.zeros(1, 4, 3)
    sides = {2: "rows", 3: "columns"} if size is None else {}
    free = {axis: PAD_MULTIPLE * torch.export.Dim(name, max=MAX_SIDE // PAD_MULTIPLE) for axis, name in sides.items()}
    shapes = {"pixel_values": free}
    if (
        processor.readout == "full" and not processor.srgb
    ):  # the counts have the sensor's size, and the mask the picture's
        inputs["pixel_values"] = torch.zeros(1, 4, 2 * height + 1, 2 * width + 1)
        inputs["pixel_mask"] = torch.ones(1, height, width, dtype=torch.bool)
        shapes["pixel_mask"] = {axis - 1: side for axis, side in free.items()}
        shapes["pixel_values"] = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    if len(model.quantizer.gammas()) > 1:
        inputs["groups"] = torch.zeros(1, 2, dtype=torch.long)
    graph = _Graph(borrowed(model), list(inputs)).to("cpu", torch.float32).eval()
    fold_in_place(graph)
    with torch.no_grad(), _exporting(model):
        program = torch.onnx.export(
            graph,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=OUTPUTS,
            opset_version=OPSET,
            dynamic_shapes=(tuple(shapes.get(name) or None for name in inputs),) if any(shapes.values()) else None,
            custom_translation_table={torch.ops.rawdet.survivors.default: _survivors},
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(_metadata(model, processor))
    program.save(path, external_data=False)


@contextmanager
def _exporting(model: RawDetector) -> Iterator[None]:
    """Quiets the exporter. Any timm model can be a backbone, and not all of them export."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RawDetError(
            f"cannot export {model.config.model_type} on the backbone {model.config.backbone} ({cause}); "
            "try a fixed --size=H,W, or another backbone"
        ) from error
    finally:
        logger.setLevel(level)


def _metadata(model: RawDetector, processor: RawDetImageProcessor) -> dict[str, str]:
    settings = model.quantizer.settings
    values = {
        "class_names": class_names_of(model.config),
        "processor": processor.to_dict(),
        "quantizer": asdict(settings),
        "groups": {name: group_id(name) for name in settings.gamma_groups if settings.gamma_mode != "single"},
    }
    return {name: json.dumps(value) for name, value in values.items()}


def _survivors(boxes: Any, scores: Any, groups: Any, eligible: Any, overlap: float, limit: int) -> Any:
    """Our suppression in ONNX's operators, for one frame. Each class is moved to a place of its own."""
    import onnxscript

    op: Any = onnxscript.opset18

    def whole(*values: int) -> Any:
        return op.Constant(value_ints=list(values))

    def real(value: float) -> Any:
        return op.Constant(value_floats=[value])

    spacing = op.Add(op.Sub(op.ReduceMax(boxes), op.ReduceMin(boxes)), real(1.0))
    apart = op.Add(boxes, op.Mul(op.Unsqueeze(op.Cast(groups, to=onnxscript.FLOAT.dtype), whole(2)), spacing))
    ranked = op.Unsqueeze(op.Where(eligible, scores, real(-2.0)), whole(1))
    kept = op.NonMaxSuppression(apart, ranked, whole(limit), real(overlap), real(-1.0))  # K×3: frame, class, box
    padded = op.Concat(op.Gather(kept, op.Constant(value_int=2), axis=1), op.Expand(whole(-1), whole(limit)), axis=0)
    return op.Reshape(op.Slice(padded, whole(0), whole(limit)), whole(1, limit))
