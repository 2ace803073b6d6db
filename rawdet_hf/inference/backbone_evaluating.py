"""`rawdet evaluate` for a backbone: one of ours, or an sRGB classifier behind a RAW curve."""

from dataclasses import asdict
from typing import Any

from rawdet_hf.frontends.exposure import DISPLAY_GAMMA
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.hub.config import RAW_BACKBONE, peek_config
from rawdet_hf.models.backbones.model import RawBackboneForImageClassification as Classifier
from rawdet_hf.models.loading import reconfigure
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.models.requantizing import set_quantizer
from rawdet_hf.models.runtime import choose_device, choose_precision
from rawdet_hf.training.pretraining.evaluate import measure_robustness
from rawdet_hf.training.pretraining.images import open_pictures
from rawdet_hf.training.pretraining.teachers import TEACHERS, load_teacher
from rawdet_hf.utils.allocator import keep_freed_memory
from rawdet_hf.utils.errors import RawDetError


def evaluate_backbone(
    source: str,
    data: str,
    *,
    streaming: bool = False,
    crops: int | None = None,
    short_side: int | None = None,
    device: str | None = None,
    precision: str = "auto",
    **changes: Any,
) -> dict[str, Any]:
    """Scores on the pictures that pre-training holds out of `data`. `changes` are `curve`, `bits` and `gamma`."""
    chosen = choose_device(device)
    if chosen.type == "cpu":
        keep_freed_memory()
    pictures = open_pictures(data, streaming)
    student, teacher = _load(source)
    reconfigure(student, RawDetImageProcessor(), **changes)
    student.config.image_size = short_side or student.config.image_size
    precision = choose_precision(precision, chosen)
    metrics = measure_robustness(student.to(chosen), teacher.to(chosen), pictures, precision, crops)
    settings = {"model": source, "teacher": teacher.config.teacher, "short_side": student.config.image_size}
    return metrics | {"settings": settings | {"precision": precision, **asdict(student.quantizer.settings)}}


def _load(source: str) -> tuple[Any, Classifier]:
    if peek_config(source).get("model_type") != RAW_BACKBONE:
        student, teacher = (load_teacher(TEACHERS.get(source.lower(), source)) for _ in range(2))
        set_quantizer(student, QuantizerSettings("gamma", None, DISPLAY_GAMMA, learn_gamma=False), keep_learned=False)
        return student, teacher
    student, report = Classifier.from_pretrained(source, dtype="float32", output_loading_info=True)
    if report["missing_keys"]:
        raise RawDetError(
            f"{source} lacks the weight {min(report['missing_keys'])}, so it predicts no class; "
            "score a backbone that has its classifier, or a detector trained from this one"
        )
    config = student.config
    teacher = load_teacher(config.teacher or TEACHERS.get(config.backbone, config.backbone), config.backbone)
    if student.head_for_teacher.out_features != teacher.config.num_labels:
        raise RawDetError(f"{source} has other classes than {teacher.config.teacher}; set `teacher` in its config.json")
    return student, teacher
