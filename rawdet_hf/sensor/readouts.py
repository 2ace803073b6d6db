"""The ways in which a frame can leave its sensor, and what each costs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

from rawdet_hf.sensor.binning import binned, rounded
from rawdet_hf.sensor.demosaic import demosaic_resized
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.protocols import get_protocol
from rawdet_hf.sensor.resizing import resize_frame
from rawdet_hf.utils.errors import RawDetError, unknown_name

Readout = Literal["bin", "full", "skip", "blend"]
READOUTS: tuple[Readout, ...] = get_args(Readout)
READOUT_HELP = "how a frame leaves the sensor: averaged, whole, sampled, or demosaiced and resized"
READOUT_SETTINGS = ("readout", "resample", "demosaic")  # the last two say how `blend` blends


class Planes(NamedTuple):
    """What decides the cost of reading a frame out."""

    size: Sequence[int]
    is_mosaic: bool
    is_whole: bool  # every photosite is there
    white_level: float

    @classmethod
    def of(cls, frame: RawFrame) -> "Planes":
        return cls(frame.distinct_size, frame.is_mosaic, frame.is_whole, frame.white_level)


def default_readout(protocol: str) -> Readout:
    return "skip" if get_protocol(protocol).skips_photosites else "bin"


def settled(values: Mapping[str, Any]) -> dict[str, Any]:
    """All three of READOUT_SETTINGS, from any of them. Empty if none is set."""
    readout, resample, demosaic = map(values.get, READOUT_SETTINGS)
    if readout is None and resample is None and demosaic is None:
        return {}
    if readout not in (None, *READOUTS):
        raise unknown_name("readout", str(readout), READOUTS)
    blends = bool(demosaic) or resample not in (None, "nearest")
    if blends and readout not in (None, "blend"):
        raise RawDetError(f"--resample and --demosaic belong to --readout=blend, not to {readout}; leave them out")
    is_named = readout == "blend"
    return {
        "readout": readout or ("blend" if blends else "skip"),
        "resample": resample or ("bilinear" if is_named else "nearest"),
        "demosaic": is_named if demosaic is None else demosaic,
    }


def overridden(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Both together. Another readout drops the old one's details, and other details decide the readout."""
    own, given = settled(base), {name: changes[name] for name in READOUT_SETTINGS if changes.get(name) is not None}
    if given and given.get("readout") != own.get("readout", "none"):
        own = {} if "readout" in given else own | {"readout": None}
    return {**base, **changes, **settled(own | given)}


def read_out(frame: RawFrame, size: Sequence[int], readout: str) -> RawFrame:
    """The counts from which a picture of `size` is made. Planes that are smaller are read whole, and then copied."""
    planes, size = frame.planes.shape[1:], (size[0], size[1])
    if readout == "blend":
        frame = demosaic_resized(frame, size) if frame.is_whole else resize_frame(frame, size, "bilinear")
    elif readout == "full" and planes != size and planes[0] >= size[0] and planes[1] >= size[1]:
        return replace(frame, readout=readout, picture_size=size)
    elif readout != "skip" and (planes[0] > size[0] or planes[1] > size[1]):
        frame = replace(frame, planes=binned(frame.planes, list(map(min, planes, size))))
    return replace(resize_frame(frame, size), readout=readout, picture_size=None)


def reduced(frame: RawFrame, size: tuple[int, int], readout: str) -> RawFrame:
    """`read_out`, for a frame that is to be stored. Means of whole counts keep the precision that averaging gained."""
    if readout == "skip" or frame.planes.dtype.kind == "f":
        return read_out(frame, size, readout)
    # A mean of n² photosites is n times as precise. One bit more is kept where that still fits two bytes.
    gained = math.ceil(math.log2(max(1, frame.planes.shape[1] / size[0])))
    bits = gained + (gained + int(frame.white_level).bit_length() < 16)
    if readout == "bin":
        return replace(frame, planes=binned(frame.planes, size, 2**-bits), readout=readout, fraction_bits=bits)
    frame = read_out(frame, size, readout)
    return replace(frame, planes=rounded(frame.planes, 2**-bits), fraction_bits=bits)


def can_give(stored: str, wanted: str) -> bool:
    """Whether counts that were reduced by one readout can stand for another. Any can be blended further."""
    return stored in (wanted, "full") or wanted == "blend"


def lacks_readout(name: object, stored: str, wanted: str, command: str = "rawdet prepare …") -> RawDetError:
    return RawDetError(
        f"{name} was prepared with readout {stored}, so it cannot give {wanted}; "
        f"run `{command} --readout {wanted} --out NEW_FOLDER`, or add --readout={stored} to use it as it is"
    )


def code_count(planes: Planes, picture: Sequence[int], readout: str, demosaics: bool) -> int:
    """How many codes leave the sensor when these planes are read out for a picture of that size."""
    if readout == "blend":
        return (4 if planes.is_mosaic and not (demosaics and planes.is_whole) else 3) * math.prod(picture)
    return (4 if planes.is_mosaic else 3) * math.prod(
        planes.size if readout == "full" else map(min, planes.size, picture)
    )


def code_depth(bits: int | None, white_level: float) -> int:
    """Counts that are not quantized leave at the sensor's own depth, or as float32 if they run up to 1."""
    return bits or (math.ceil(white_level).bit_length() if white_level > 1 else 32)
