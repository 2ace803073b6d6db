"""Everything that a training run can be told: the keys of recipe files, and the flags."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, MISSING, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from rawdet_hf.data.options import DataOptions
from rawdet_hf.frontends.settings import AUTO_VERSION_HELP, AutoVersion, Bits, Curve, GammaMode, LogRange
from rawdet_hf.hub.config import DETECTOR_TITLES, check_model
from rawdet_hf.sensor.readouts import READOUT_HELP, Readout, settled
from rawdet_hf.sensor.resizing import Resample, ShortSide
from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.files import check_writable
from rawdet_hf.utils.kinds import (
    Count,
    File,
    Limit,
    ModelName,
    Name,
    OptionalModel,
    Positive,
    RepoId,
    Several,
    Share,
    Whole,
    between,
)
from rawdet_hf.utils.options import DeviceOptions, Options, option

SIZE_STEP = 32
Tracker = Literal["tensorboard", "wandb", "trackio", "mlflow", "comet_ml", "aim", "clearml", "dvclive", "swanlab"]
Fraction = Annotated[float, Limit(lambda share: 0 < share <= 1, "choose a share above 0 and up to 1, such as 0.67")]


@dataclass(kw_only=True)
class Optimization(Options):
    """What the loop does, whatever it trains."""

    epochs: Positive = option(12, "the length of the run")
    steps: Count | None = option(None, "the length in optimizer steps, in place of --epochs")
    batch_size: Count = option(16, "frames in one optimizer step, over all processes")
    accumulation: Count = option(1, "split each step into at least this many passes; a run adds what its memory needs")
    optimizer: Literal["sgd", "adamw"] = option("adamw", "the optimizer")
    learning_rate: Positive = option(1e-4, "the peak rate")
    gamma_learning_rate: Positive | None = option(None, "the quantizer's (default: the same; auto: a fifth)")
    isp_learning_rate: Positive | None = option(None, "default: the same, but at most 0.001 under AdamW")
    rate_scales: dict[str, float] = option({}, "scales the rate of weights whose name holds KEY", metavar="KEY=X")
    layer_decay: Positive = option(1.0, "each backbone layer learns at this share of the next one's rate")
    momentum: Share = option(0.9, "SGD's momentum, or AdamW's first beta")
    nesterov: bool = option(False, "SGD with Nesterov momentum")
    weight_decay: Share = option(0.05, "never applied to the quantizer")
    no_decay: Literal["nothing", "norms", "vectors"] = option("vectors", "what else takes no weight decay")
    clip_gradients: Positive | None = option(None, "the largest gradient norm")
    warmup_steps: Whole = option(500, "linear warm-up, cut to a quarter of a short run")
    warmup_start: Share = option(1e-3, "the share of the rate that the warm-up starts from")
    schedule: Literal["cosine", "step", "constant"] = option("cosine", "how the rate falls")
    milestones: Several[Fraction] = option((), "shares of the run at which `step` divides the rate by 10")
    ema_decay: Share | None = option(None, "keep a moving average of the weights, and end with it")
    seed: Annotated[int, between(0, 2**32 - 1)] = option(42, "seeds the weights, the order and the augmentation")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.momentum == 1 or (self.momentum == 0 and self.nesterov):
            raise RawDetError(f"--momentum cannot be {self.momentum} here; choose a number between 0 and 1")


@dataclass(kw_only=True)
class RunOptions(DeviceOptions):
    """Where and how a run happens. These may change when it resumes."""

    out: File = option(MISSING, "the run's folder; the same command resumes a run that was stopped", metavar="DIR")
    workers: Count | None = option(None, "threads that load frames (default: by the number of cores)")
    checkpoint_every: Count | None = option(None, "steps between checkpoints (default: five minutes)")
    report_to: Several[Tracker] = option((), "Accelerate's trackers, such as tensorboard or wandb", metavar="NAME")
    push_to_hub: RepoId | None = option(None, "upload the finished model to this repository", metavar="REPO_ID")
    private: bool | None = option(None, "a new repository is private unless --private=False")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """They override their recipe."""
        from rawdet_hf.training.recipes import recipe_values

        if "recipe" not in values:
            return super().from_values(values)
        stated: set[str] = set()
        options = super().from_values(recipe_values(values["recipe"], values, cls, stated))
        vars(options)["stated"] = stated
        return options

    @cached_property
    def stated(self) -> set[str]:
        """The options that the user, the model or a stopped run has set, as against a built-in recipe."""
        return set(vars(self))

    def check(self) -> None:
        super().check()
        if self.out.exists() and not self.out.is_dir():
            raise RawDetError(f"{self.out} is a file; name a folder after --out")
        check_writable(self.out / "settings.yaml")
        if self.private is not None and not self.push_to_hub:
            raise RawDetError("--private applies to a push; name the repository with --push-to-hub")


@dataclass(kw_only=True)
class Recipe(Optimization):
    """A detector, its input and its training."""

    recipe_folder: ClassVar = "detection"

    detector: str = option("retinanet", "the architecture, or frozen")
    model: OptionalModel = option(None, "the detector to freeze, or one of ours to fine-tune", metavar="M")
    backbone: str = option("r50", "r18, r50, convnext-t, swin-t, a timm name, or own for a YOLO")
    backbone_weights: ModelName = option("imagenet", "imagenet, random, a Hub id or a folder", metavar="SOURCE")
    config: dict[str, Any] = option({}, "fields of the detector's config", metavar="KEY=VALUE")

    curve: Curve = option("log", "srgb trains on the sRGB pictures")
    bits: Bits | None = option(4, "the bit depth", metavar="N|none")
    gamma: Positive | None = option(None, "where γ starts (default: 1, or the curve's own)")
    learn_gamma: bool = option(True, "train γ")
    gamma_mode: GammaMode = option("single", "one γ, one for day and one for night, or one for each sensor")
    probe: bool = option(False, "fit a frozen detector's quantizer from two forward passes, not a backward one")
    log_range: LogRange = option("sensor", "stretch the log over the sensor's range or over each frame's")
    auto_version: AutoVersion = option(2, AUTO_VERSION_HELP)
    isp: Literal["raod", "raw-adapter"] | None = option(None, "a trainable ISP between the curve and the detector")

    short_side: ShortSide = option(800, "frames are resized to this")
    max_aspect: Positive = option(1.66625, "the long side is at most this many short sides")
    min_scale: Fraction = option(1.0, "each step draws a size from this share of --short-side upwards")
    readout: Readout | None = option(None, f"{READOUT_HELP} (default: the model's or the recipe's, else the data's)")
    resample: Resample | None = option(
        None, "how the readout blend resizes (its default: bilinear); implies blend, or with nearest skip"
    )
    demosaic: bool | None = option(None, "whether it demosaics first; --readout=blend does")
    flip: Share = option(0.0, "the chance of a horizontal flip")
    mosaic: Share = option(0.0, "the chance that four frames are joined into one")
    mixup: Share = option(0.0, "the chance that a second frame is exposed over the first")
    plain_share: Share = option(0.05, "the last share of the run has neither mosaic nor mixup")
    targets: Literal["auto", "boxes", "srgb"] = option(
        "auto", "srgb fits to what a frozen detector finds in the sRGB pictures; auto does where there is no box"
    )
    keep_empty: bool = option(False, "train on frames that have no box")
    holdout: Share = option(0.0, "the share of train that is held out to choose OUT/best")
    validations: Count = option(10, "how often in the run the held-out frames are scored")

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(settled(vars(self)))

    @property
    def short_sides(self) -> tuple[int, ...]:
        return tuple(range(self.short_side, round(self.min_scale * self.short_side) - 1, -SIZE_STEP))


@dataclass
class TrainOptions(Recipe, RunOptions, DataOptions):
    """Train a detector, or fit the quantizer of a frozen one. Flags override the recipe."""

    recipe: Name = option(MISSING, "a name from `rawdet recipes`, or a YAML file", positional=True, metavar="RECIPE")
    _: KW_ONLY
    score: bool = option(True, "score the test split at the end")
    compile: bool = option(False, "compile the backbone, neck and head, which takes minutes; for long runs on a GPU")

    def check(self) -> None:
        super().check()
        if self.detector not in (*DETECTOR_TITLES, "frozen"):
            raise unknown_name("detector", self.detector, [*DETECTOR_TITLES, "frozen"])
        self.check_data("train")
        check_model(self.model)
        if self.backbone_weights not in ("imagenet", "random") and not Path(self.backbone_weights).exists():
            check_model(self.backbone_weights)
