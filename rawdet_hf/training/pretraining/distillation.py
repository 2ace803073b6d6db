"""Cross-domain distillation: a student on simulated RAW learns from a teacher on the same sRGB crop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

import torch
from timm.data import Mixup
from torch import Tensor, nn
from torch.nn import functional
from transformers.utils import ModelOutput

from rawdet_hf.hub.config import label_fields
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneForImageClassification as Classifier
from rawdet_hf.training.pretraining.crops import seeded_for_timm
from rawdet_hf.training.pretraining.exposing import exposed, picture_batch
from rawdet_hf.training.pretraining.options import PretrainRecipe
from rawdet_hf.training.pretraining.teachers import class_indices
from rawdet_hf.utils.errors import RawDetError


@dataclass
class DistillationOutput(ModelOutput):
    loss: Tensor | None = None
    loss_dict: dict[str, Tensor] | None = None


def new_student(recipe: PretrainRecipe, teacher: Classifier, class_names: Sequence[str]) -> Classifier:
    """Classes that are not the teacher's get the main head, and the teacher's a second one."""
    learns_labels = bool(class_names and recipe.label_weight)
    if not (learns_labels or recipe.logit_weight or recipe.feature_weight):
        cause = "every loss weight is 0" if class_names else "the pictures have no labels, and distillation is off"
        raise RawDetError(f"nothing to learn from: {cause}; raise --logit-weight or --feature-weight")
    own_classes = learns_labels and class_indices(class_names, teacher.config) is None
    config = RawBackboneConfig(
        backbone=recipe.backbone,
        quantizer=asdict(recipe.quantizer),
        frozen_stages=-1,
        freeze_batch_norm=False,
        drop_path_rate=recipe.drop_path,
        image_size=recipe.short_side,
        readout=recipe.own_readout,
        photosites=recipe.photosites,
        demosaic=recipe.demosaic,
        random_bits=list(recipe.random_bits),
        teacher=teacher.config.teacher,
        teacher_classes=teacher.config.num_labels if own_classes else None,
        **label_fields(class_names if own_classes else list(teacher.config.id2label.values())),
    )
    student = Classifier(config)
    student.quantizer.requires_grad_(False)
    trains_head = bool(recipe.logit_weight or (learns_labels and not own_classes))
    student.head_for_teacher.requires_grad_(trains_head)
    if recipe.start == "teacher" or not trains_head:
        student.head_for_teacher.load_state_dict(teacher.classifier.state_dict())
    if recipe.start == "teacher":
        student.backbone.load_state_dict(teacher.backbone.state_dict())
        if own_classes:
            nn.init.zeros_(student.classifier.weight)  # a fine-tuning rate would take long to outgrow random ones
    return student


class Distillation(nn.Module):
    """Holds the student's parts under their own names. The teacher stays out of checkpoints and the optimizer."""

    def __init__(self, student: Classifier, teacher: Classifier, recipe: PretrainRecipe) -> None:
        super().__init__()
        for name, part in student.named_children():
            self.add_module(name, part)
        self.models, self.recipe = (student, teacher), recipe
        self.mix = None
        if recipe.mixup or recipe.cutmix:
            classes = student.config.num_labels
            self.mix = Mixup(recipe.mixup, recipe.cutmix, label_smoothing=0, num_classes=classes)

    def forward(self, pictures: Tensor, labels: Tensor | None = None) -> DistillationOutput:
        """`pictures` is B×3×H×W uint8. All that is random follows torch's seed, which the loop sets at each step."""
        (student, teacher), recipe = self.models, self.recipe
        pictures, targets = pictures / 255, labels
        if self.mix:
            classes = pictures.new_zeros(len(pictures), dtype=torch.long) if labels is None else labels
            with seeded_for_timm(int(torch.randint(2**31, ()))):
                pictures, targets = self.mix(pictures, classes)
        with self._random_depth():
            features = student.features(exposed(pictures, recipe, student.config))

        losses = {}
        if labels is not None and targets is not None:
            logits = student.classifier(features).float()
            entropy = functional.cross_entropy(logits, targets, label_smoothing=recipe.label_smoothing)
            losses["labels"] = recipe.label_weight * entropy
        if recipe.logit_weight or recipe.feature_weight:
            with torch.no_grad():
                teacher_features = teacher.features(picture_batch(pictures))
                teacher_logits = teacher.classifier(teacher_features)
        if recipe.logit_weight:
            divergence = _divergence(student.head_for_teacher(features), teacher_logits, recipe.temperature)
            losses["logits"] = recipe.logit_weight * divergence
        if recipe.feature_weight:
            losses["features"] = recipe.feature_weight * functional.l1_loss(features.float(), teacher_features.float())
        return DistillationOutput(torch.stack(list(losses.values())).sum(), losses)

    @contextmanager
    def _random_depth(self) -> Iterator[None]:
        quantizer = self.models[0].quantizer
        settings = quantizer.settings
        depths = list(dict.fromkeys([settings.bits, *self.recipe.random_bits]))
        quantizer.settings = replace(settings, bits=depths[int(torch.randint(len(depths), ()))])
        try:
            yield
        finally:
            quantizer.settings = settings


def _divergence(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """KL(teacher ‖ student) for each picture. The square keeps the gradient's size as the temperature changes."""
    own, teachers = (functional.log_softmax(values.float() / temperature, 1) for values in (logits, teacher_logits))
    return functional.kl_div(own, teachers, reduction="batchmean", log_target=True) * temperature**2
