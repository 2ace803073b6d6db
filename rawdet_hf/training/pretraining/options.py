"""Everything that a pre-training run can be told: the keys of its recipes, and the flags."""

import math
from dataclasses import MISSING, dataclass, fields
from typing import Literal

from rawdet_hf.frontends.settings import LogRange, QuantizerSettings
from rawdet_hf.sensor.exposures import Exposures
from rawdet_hf.training.options import Optimization, RunOptions, require_share
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.options import option, require_positive

RECIPE_FOLDER = "configs/pretraining"
CROP_SIDES = range(32, 1025, 2)  # a mosaic has whole quads
AODRAW_GAMMA = 1 / 2.2


@dataclass(frozen=True, kw_only=True)
class PretrainRecipe(Optimization, Exposures):
    """A student, its teacher, their input and the loss."""

    backbone: Literal["convnext-t", "swin-t", "r18", "r50"] = option("convnext-t", "the architecture of both")
    teacher: str | None = option(None, "an sRGB classifier's Hub id or folder (default: ImageNet's)", metavar="SOURCE")
    start: Literal["teacher", "random"] = option("teacher", "the student's first weights")
    drop_path: float = option(0.0, "the student's stochastic depth", metavar="X")

    label_weight: float = option(1.0, "weight of the cross-entropy, where there are labels; 0 is off", metavar="X")
    logit_weight: float = option(1.0, "weight of the KL divergence from the teacher; 0 is off", metavar="X")
    feature_weight: float = option(1.0, "weight of the L1 distance of pooled features; 0 is off", metavar="X")
    temperature: float = option(1.0, "softens both sides of the KL divergence", metavar="X")
    label_smoothing: float = option(0.1, "of the cross-entropy", metavar="X")

    curve: Literal["linear", "log", "gamma", "log-gamma", "auto"] = option("gamma", "the student's input curve")
    gamma: float | None = option(None, "default: 1/2.2, or 1 for log-gamma", metavar="X")
    bits: int | None = option(None, "the bit depth (default: unquantized)", metavar="N|none")
    random_bits: tuple[int, ...] = option((), "each pass draws its depth from these and --bits", metavar="N")
    log_range: LogRange = option("sensor", "stretch the log over the sensor's range or over each frame's")
    demosaic: bool = option(True, "mosaic each crop and demosaic it; otherwise each pixel is a whole quad")

    short_side: int = option(224, "the side of the square crops", metavar="N")
    min_area: float = option(0.08, "the least share of a picture that a crop covers", metavar="X")
    flip: float = option(0.5, "the chance of a horizontal flip", metavar="X")
    rand_augment: float = option(0.0, "RandAugment's magnitude, up to 10; 0 is off", metavar="X")
    erase: float = option(0.0, "the chance of random erasing", metavar="X")
    mixup: float = option(0.0, "mixup's α; 0 is off", metavar="X")
    cutmix: float = option(0.0, "CutMix's α; 0 is off", metavar="X")
    eval_crops: int | None = option(None, "held-out crops that are scored (default: 300 to 5000)", metavar="N")

    def __post_init__(self) -> None:
        Optimization.__post_init__(self)
        Exposures.__post_init__(self)
        require_positive(self, "temperature", "min_area", "eval_crops")
        require_share(self, "drop_path", "label_smoothing", "min_area", "flip", "erase")
        for name in ("label_weight", "logit_weight", "feature_weight", "rand_augment", "mixup", "cutmix"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise RawDetError(f"--{name.replace('_', '-')} cannot be {value}; choose 0 or more")
        check_crop_side(self.short_side)
        for bits in (self.bits, *self.random_bits):
            QuantizerSettings(bits=bits, gamma=self.gamma)
        if self.gamma is not None and not self.quantizer.has_gamma:
            raise RawDetError(f"the curve {self.curve} has no γ; leave out --gamma, or use --curve gamma or log-gamma")
        if self.gamma_learning_rate is not None:
            raise RawDetError("pre-training keeps its curve fixed; leave out --gamma-learning-rate")

    @property
    def quantizer(self) -> QuantizerSettings:
        gamma = self.gamma or (AODRAW_GAMMA if self.curve == "gamma" else None)
        return QuantizerSettings(self.curve, self.bits, gamma, learn_gamma=False, log_range=self.log_range)

    @property
    def settings(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(PretrainRecipe)}


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(PretrainRecipe, RunOptions):
    recipe: str = option(
        MISSING,
        "convnext-t, swin-t, r18, r50, paper/convnext-t, paper/swin-t, or a YAML file",
        positional=True,
        metavar="BACKBONE",
    )
    data: str = option(MISSING, "a folder of pictures, with or without classes, or a Hub id", metavar="DIR")
    streaming: bool = option(False, "read a Hub dataset as it downloads, and store none of it")
    limit: int | None = option(None, "train on only this many pictures", metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "limit")


def check_crop_side(side: int) -> None:
    if side not in CROP_SIDES:
        raise RawDetError(
            f"--short-side cannot be {side}; choose an even crop from {CROP_SIDES[0]} to {CROP_SIDES[-1]}"
        )
