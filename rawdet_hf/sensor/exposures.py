"""The light and the noise of simulated exposures."""

from dataclasses import dataclass
from typing import Annotated

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Limit, Several, between
from rawdet_hf.utils.options import Options, option

FULL_SCALE = 2**16 - 1
Brightness = Annotated[float, Limit(lambda mean: 0 < mean <= FULL_SCALE, f"choose above 0 and up to {FULL_SCALE}")]
Noise = Annotated[float, between(0, 100)]
Photosites = Annotated[int, between(1, 16)]
PHOTOSITES_HELP = "photosites along the side of a picture's pixel; 5 makes 24 MP of 800×1200"


@dataclass(kw_only=True)
class Exposures(Options):
    """Each is one value, or a range that is drawn from evenly on a logarithmic scale. Both count in 16 bits."""

    brightness: Several[Brightness] = option((50, 8000), "mean signal out of 65535: one value, or a range", metavar="X")
    noise: Several[Noise] = option(
        (1, 10), "shot noise's deviation over the root of the signal: one value, or a range; 0 for none", metavar="X"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("brightness", "noise"):
            values = sorted(getattr(self, name))
            if len(values) not in (1, 2) or values[0] == 0 < values[-1]:
                raise RawDetError(
                    f"--{name} cannot be {values}; give one number, or a range of two above 0, such as 1 10"
                )
            setattr(self, name, (values[0], values[-1]))
