"""Everything that a training run can be told: the keys of recipe files, and the flags."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal

from rawdet_hf.data.options import DataOptions
from rawdet_hf.frontends.settings import Curve, GammaMode, LogRange
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.options import DeviceOptions, option, require_positive

SIZE_STEP = 32


@dataclass(frozen=True, kw_only=True)
class Optimization:
    """What the loop does, whatever it trains."""

    epochs: float = option(12, "the length of the run")
    steps: int | None = option(None, "the length in optimizer steps, in place of --epochs", metavar="N")
    batch_size: int = option(16, "frames in one optimizer step, over all processes", metavar="N")
    accumulation: int = option(
        1, "split each step into at least this many passes; a run adds what its memory needs", metavar="N"
    )
    optimizer: Literal["sgd", "adamw"] = option("adamw", "the optimizer")
    learning_rate: float = option(1e-4, "the peak rate", metavar="X")
    gamma_learning_rate: float | None = option(None, "the quantizer's (default: the same; auto: a fifth)", metavar="X")
    isp_learning_rate: float | None = option(None, "default: the same, but at most 0.001 under AdamW", metavar="X")
    rate_scales: dict[str, float] = option({}, "scales the rate of weights whose name holds KEY", metavar="KEY=X")
    layer_decay: float = option(1.0, "each backbone layer learns at this share of the next one's rate", metavar="X")
    momentum: float = option(0.9, "SGD's momentum, or AdamW's first beta", metavar="X")
    nesterov: bool = option(False, "SGD with Nesterov momentum")
    weight_decay: float = option(0.05, "never applied to the quantizer", metavar="X")
    no_decay: Literal["nothing", "norms", "vectors"] = option("vectors", "what else takes no weight decay")
    clip_gradients: float | None = option(None, "the largest gradient norm", metavar="X")
    warmup_steps: int = option(500, "linear warm-up, cut to a quarter of a short run", metavar="N")
    warmup_start: float = option(1e-3, "the share of the rate that the warm-up starts from", metavar="X")
    schedule: Literal["cosine", "step", "constant"] = option("cosine", "how the rate falls")
    milestones: tuple[float, ...] = option((), "shares of the run at which `step` divides the rate by 10", metavar="X")
    ema_decay: float | None = option(None, "keep a moving average of the weights, and end with it", metavar="X")
    seed: int = option(42, "seeds the weights, the order and the augmentation", metavar="N")

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "steps", "batch_size", "accumulation", "learning_rate", "layer_decay")
        require_positive(self, "gamma_learning_rate", "isp_learning_rate", "clip_gradients")
        require_share(self, "momentum", "warmup_start", "ema_decay", "weight_decay")
        if not all(0 < milestone <= 1 for milestone in self.milestones):
            raise RawDetError(f"--milestones cannot be {self.milestones}; give shares of the run, such as 0.67 0.92")
        if self.momentum == 1 or (self.momentum == 0 and self.nesterov):
            raise RawDetError(f"--momentum cannot be {self.momentum} here; choose a number between 0 and 1")
        if not 0 <= self.seed < 2**32:
            raise RawDetError(f"--seed cannot be {self.seed}; choose 0 to {2**32 - 1}")
        if self.warmup_steps < 0:
            raise RawDetError("--warmup-steps cannot be negative; choose 0 or more")


@dataclass(frozen=True, kw_only=True)
class RunOptions(DeviceOptions):
    """Where and how a run happens. These may change when it resumes."""

    out: Path = option(MISSING, "the run's folder; the same command resumes a run that was stopped", metavar="DIR")
    workers: int | None = option(None, "threads that load frames (default: by the number of cores)", metavar="N")
    checkpoint_every: int | None = option(None, "steps between checkpoints (default: five minutes)", metavar="N")
    report_to: tuple[str, ...] = option((), "Accelerate's trackers, such as tensorboard or wandb", metavar="NAME")
    push_to_hub: str | None = option(None, "upload the finished model to this repository", metavar="REPO_ID")
    private: bool | None = option(None, "a new repository is private unless --no-private")


@dataclass(frozen=True, kw_only=True)
class Recipe(Optimization):
    """A detector, its input and its training."""

    detector: str = option("retinanet", "the architecture, or frozen", metavar="NAME")
    model: str | None = option(None, "the detector to freeze, or one of ours to fine-tune", metavar="M")
    backbone: str = option("r50", "r18, r50, convnext-t, swin-t, a timm name, or own for a YOLO", metavar="NAME")
    backbone_weights: str = option("imagenet", "imagenet, random, a Hub id or a folder", metavar="SOURCE")
    config: dict[str, Any] = option({}, "fields of the detector's config", metavar="KEY=VALUE")

    curve: Curve = option("log", "srgb trains on the sRGB pictures")
    bits: int | None = option(4, "the bit depth", metavar="N|none")
    gamma: float | None = option(None, "where γ starts (default: 1, or the curve's own)", metavar="X")
    learn_gamma: bool = option(True, "train γ")
    gamma_mode: GammaMode = option("single", "one γ, one for day and one for night, or one for each sensor")
    probe: bool = option(False, "fit a frozen detector's quantizer from two forward passes, not a backward one")
    log_range: LogRange = option("sensor", "stretch the log over the sensor's range or over each frame's")
    isp: Literal["raod", "raw-adapter"] | None = option(None, "a trainable ISP between the curve and the detector")

    short_side: int = option(800, "frames are resized to this", metavar="N")
    max_aspect: float = option(1.66625, "the long side is at most this many short sides", metavar="X")
    min_scale: float = option(1.0, "each step draws a size from this share of --short-side upwards", metavar="X")
    resample: Literal["nearest", "bilinear", "area"] = option("nearest", "how counts are resized")
    demosaic: bool = option(False, "demosaic full-size mosaics before resizing")
    flip: float = option(0.0, "the chance of a horizontal flip", metavar="X")
    mosaic: float = option(0.0, "the chance that four frames are joined into one", metavar="X")
    mixup: float = option(0.0, "the chance that a second frame is exposed over the first", metavar="X")
    plain_share: float = option(0.05, "the last share of the run has neither mosaic nor mixup", metavar="X")
    targets: Literal["auto", "boxes", "srgb"] = option(
        "auto", "srgb fits to what a frozen detector finds in the sRGB pictures; auto does where there is no box"
    )
    keep_empty: bool = option(False, "train on frames that have no box")
    holdout: float = option(0.0, "the share of train that is held out to choose OUT/best", metavar="X")
    validations: int = option(10, "how often in the run the held-out frames are scored", metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "short_side", "max_aspect", "min_scale", "validations")
        require_share(self, "min_scale", "flip", "mosaic", "mixup", "plain_share", "holdout")

    @property
    def short_sides(self) -> tuple[int, ...]:
        return tuple(range(self.short_side, round(self.min_scale * self.short_side) - 1, -SIZE_STEP))


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Recipe, RunOptions, DataOptions):
    recipe: str = option(MISSING, "a name from `rawdet recipes`, or a YAML file", positional=True, metavar="RECIPE")
    score: bool = option(True, "score the test split at the end")
    compile: bool = option(False, "compile the backbone, neck and head, which takes minutes; for long runs on a GPU")


def require_share(options: Any, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) is not None and not 0 <= value <= 1:
            raise RawDetError(f"--{name.replace('_', '-')} cannot be {value}; choose a number from 0 to 1")
