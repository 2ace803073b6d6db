"""The light and the noise of simulated exposures."""

from dataclasses import dataclass

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Several
from rawdet_hf.utils.options import Options, option

FULL_SCALE = 2**16 - 1
MAX_NOISE = 100


@dataclass(kw_only=True)
class Exposures(Options):
    """Each is one value, or a range that is drawn from evenly on a logarithmic scale. Both count in 16 bits."""

    brightness: Several[float] = option((50, 8000), "mean signal out of 65535: one value, or a range", metavar="X")
    noise: Several[float] = option(
        (1, 10), "shot noise's deviation over the root of the signal: one value, or a range; 0 for none", metavar="X"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, top, example in (("brightness", FULL_SCALE, "80 800"), ("noise", MAX_NOISE, "1 10")):
            values = sorted(getattr(self, name))
            is_noiseless = name == "noise" and set(values) == {0}
            if len(values) not in (1, 2) or not (is_noiseless or all(0 < value <= top for value in values)):
                raise RawDetError(
                    f"--{name} cannot be {' '.join(f'{value:g}' for value in values)}; "
                    f"give one number or two, above 0 and up to {top}, such as {example}"
                )
            object.__setattr__(self, name, (values[0], values[-1]))
