"""What defines a quantizer, apart from its learned values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.kinds import between

Curve = Literal["linear", "log", "gamma", "log-gamma", "auto", "srgb"]
GammaMode = Literal["single", "time", "sensor"]
LogRange = Literal["sensor", "frame"]
AutoVersion = Annotated[int, between(1, 2)]
AUTO_VERSION_HELP = "1 is the auto curve of release 0.1.0"
TIMES_OF_DAY = ("day", "night")
MAX_BITS = 16
Bits = Annotated[int, between(1, MAX_BITS)]


@dataclass(frozen=True)
class QuantizerSettings:
    curve: Curve = "log"  # "srgb" passes finished pictures through
    bits: int | None = 4  # None leaves the curve unquantized
    gamma: float | None = None  # where γ starts; None takes the curve's own default
    learn_gamma: bool = True
    gamma_mode: GammaMode = "single"
    sensors: tuple[str, ...] = ()  # those that get a γ each under gamma_mode "sensor"
    log_range: LogRange = "sensor"  # "frame" stretches the log between each frame's extremes (RAWDet-7, Eq. 2)
    gain: float = 1.0  # multiplies the output
    auto_version: AutoVersion = 2  # 1 is what format 1 stored: grey world, and no learned reconstruction

    def __post_init__(self) -> None:
        for name, choices in (("curve", Curve), ("gamma_mode", GammaMode), ("log_range", LogRange)):
            if getattr(self, name) not in get_args(choices):
                raise unknown_name(name, getattr(self, name), get_args(choices))
        if self.auto_version not in (1, 2):
            raise RawDetError(f"this release has no version {self.auto_version} of the auto curve; upgrade rawdet-hf")
        if self.bits is not None and not 1 <= self.bits <= MAX_BITS:
            raise RawDetError(f"cannot quantize to {self.bits} bits; choose 1 to {MAX_BITS}, or none")
        if self.gamma is not None and not 0 < self.gamma < math.inf:
            raise RawDetError(f"γ is {self.gamma}; choose a positive number, such as 0.45")
        if self.gamma_mode == "sensor" and not self.sensors:
            raise RawDetError("one γ per sensor needs the sensors' names; use data that records them")
        object.__setattr__(self, "sensors", tuple(self.sensors))  # JSON brings a list

    @property
    def has_gamma(self) -> bool:
        return self.curve in ("gamma", "log-gamma", "auto")

    @property
    def gamma_groups(self) -> tuple[str, ...]:
        """The name of each γ."""
        return {"single": ("all",), "time": TIMES_OF_DAY, "sensor": self.sensors}[self.gamma_mode]

    def check_has_gamma(self) -> None:
        if not self.has_gamma:
            raise RawDetError(f"the curve {self.curve} has no γ; leave out --gamma, or use --curve=gamma or log-gamma")


def as_saved(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in a file. Format 1 names no version of `auto`."""
    return {"auto_version": 1, **fields} if fields.get("curve") == "auto" else dict(fields)
