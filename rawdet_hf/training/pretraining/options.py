"""Everything that a pre-training run can be told: the keys of its recipes, and the flags."""

from dataclasses import KW_ONLY, MISSING, dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from rawdet_hf.frontends.settings import AUTO_VERSION_HELP, AutoVersion, Bits, LogRange, QuantizerSettings
from rawdet_hf.hub.config import check_model
from rawdet_hf.sensor.exposures import PHOTOSITES_HELP, Exposures, Photosites
from rawdet_hf.sensor.readouts import READOUT_HELP, Readout
from rawdet_hf.training.options import Fraction, Optimization, RunOptions
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Count, Limit, Name, OptionalModel, Positive, Several, Share, Weight
from rawdet_hf.utils.options import option

AODRAW_GAMMA = 1 / 2.2
CROPS = Limit(range(32, 1025, 2).__contains__, "choose an even crop from 32 to 1024")  # a mosaic has whole quads
CropSide = Annotated[int, CROPS]


@dataclass(kw_only=True)
class PretrainRecipe(Optimization, Exposures):
    """A student, its teacher, their input and the loss."""

    recipe_folder: ClassVar = "pretraining"

    backbone: Literal["convnext-t", "swin-t", "r18", "r50"] = option("convnext-t", "the architecture of both")
    teacher: OptionalModel = option(
        None, "an sRGB classifier's Hub id or folder (default: ImageNet's)", metavar="SOURCE"
    )
    start: Literal["teacher", "random"] = option("teacher", "the student's first weights")
    drop_path: Share = option(0.0, "the student's stochastic depth")

    label_weight: Weight = option(1.0, "weight of the cross-entropy, where there are labels; 0 is off")
    logit_weight: Weight = option(1.0, "weight of the KL divergence from the teacher; 0 is off")
    feature_weight: Weight = option(1.0, "weight of the L1 distance of pooled features; 0 is off")
    temperature: Positive = option(1.0, "softens both sides of the KL divergence")
    label_smoothing: Share = option(0.1, "of the cross-entropy")

    curve: Literal["linear", "log", "gamma", "log-gamma", "auto"] = option("gamma", "the student's input curve")
    gamma: Positive | None = option(None, "default: 1/2.2, or 1 for log-gamma")
    bits: Bits | None = option(None, "the bit depth (default: unquantized)", metavar="N|none")
    random_bits: Several[Bits] = option((), "each pass draws its depth from these and --bits")
    log_range: LogRange = option("sensor", "stretch the log over the sensor's range or over each frame's")
    auto_version: AutoVersion = option(2, AUTO_VERSION_HELP)
    photosites: Photosites = option(1, PHOTOSITES_HELP)
    readout: Readout | None = option(None, f"{READOUT_HELP} (default: blend, or bin with more --photosites)")
    demosaic: bool = option(True, "mosaic each crop; otherwise each pixel is a whole quad")

    short_side: CropSide = option(224, "the side of the square crops")
    min_area: Fraction = option(0.08, "the least share of a picture that a crop covers")
    flip: Share = option(0.5, "the chance of a horizontal flip")
    rand_augment: Weight = option(0.0, "RandAugment's magnitude, up to 10; 0 is off")
    erase: Share = option(0.0, "the chance of random erasing")
    mixup: Weight = option(0.0, "mixup's α; 0 is off")
    cutmix: Weight = option(0.0, "CutMix's α; 0 is off")
    eval_crops: Count | None = option(None, "held-out crops that are scored (default: 300 to 5000)")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is not None:
            self.quantizer.check_has_gamma()
        if not self.demosaic and (self.readout or self.photosites > 1):
            raise RawDetError("--demosaic=False makes no mosaic to read out; leave out --readout and --photosites")
        if self.gamma_learning_rate is not None:
            raise RawDetError("pre-training keeps its curve fixed; leave out --gamma-learning-rate")

    @property
    def own_readout(self) -> Readout:
        return self.readout or ("skip" if not self.demosaic else "bin" if self.photosites > 1 else "blend")

    @property
    def quantizer(self) -> QuantizerSettings:
        gamma = self.gamma or (AODRAW_GAMMA if self.curve == "gamma" else None)
        return QuantizerSettings(
            self.curve, self.bits, gamma, learn_gamma=False, log_range=self.log_range, auto_version=self.auto_version
        )


@dataclass
class PretrainOptions(PretrainRecipe, RunOptions):
    """Pre-train a backbone on simulated RAW, distilled from an sRGB teacher. Flags override the recipe."""

    recipe: Name = option(
        MISSING,
        "convnext-t, swin-t, r18, r50, paper/convnext-t, paper/swin-t, or a YAML file",
        positional=True,
        metavar="BACKBONE",
    )
    _: KW_ONLY
    data: Name = option(MISSING, "a folder of pictures, with or without classes, or a Hub id", metavar="DIR")
    streaming: bool = option(False, "read a Hub dataset as it downloads, and store none of it")
    limit: Count | None = option(None, "train on only this many pictures")

    def check(self) -> None:
        from rawdet_hf.training.pretraining.images import check_pictures

        super().check()
        check_pictures(self.data)
        check_model(None if self.teacher and Path(self.teacher).exists() else self.teacher)
