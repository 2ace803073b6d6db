"""Writes a mosaic as a minimal DNG."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, imwrite


def write_dng(
    path: Path,
    mosaic: np.ndarray,
    *,
    white_level: int,
    black_level: int | Sequence[int] = 0,
    cfa: str = "RGGB",
    orientation: int = 1,
    active_area: tuple[int, int, int, int] | None = None,
    white_balance: Sequence[float] | None = None,
    xyz_to_camera: np.ndarray | None = None,
) -> None:
    """`cfa` and four black levels are in reading order, from the corner of `active_area` (top, left, bottom, right)."""
    period = round(len(cfa) ** 0.5)
    tags: dict[str, tuple[str, Any]] = {
        "Make": ("s", "rawdet"),
        "Model": ("s", "Simulated"),
        "Orientation": ("H", [orientation]),
        "CFARepeatPatternDim": ("H", [period, period]),
        "CFAPattern": ("B", ["RGB".index(colour) for colour in cfa]),
        "DNGVersion": ("B", [1, 4, 0, 0]),
        "UniqueCameraModel": ("s", "rawdet Simulated"),
        "BlackLevelRepeatDim": ("H", [2, 2]),
        "BlackLevel": ("H", np.resize(black_level, 4).tolist()),
        "WhiteLevel": ("H", [white_level]),
        "ColorMatrix1": ("2i", _rationals(np.eye(3) if xyz_to_camera is None else xyz_to_camera)),
        "ActiveArea": ("I", active_area or (0, 0, *mosaic.shape)),
    }
    if white_balance is not None:
        tags["AsShotNeutral"] = "2I", _rationals(1 / np.array(white_balance))
    extratags = [(name, kind, len(value) // len(kind), value, True) for name, (kind, value) in tags.items()]
    imwrite(path, mosaic.astype(np.uint16), photometric=PHOTOMETRIC.CFA, extratags=extratags, metadata=None)


def _rationals(values: np.ndarray) -> list[int]:
    return [part for value in values.flat for part in Fraction(value).limit_denominator(10_000).as_integer_ratio()]
