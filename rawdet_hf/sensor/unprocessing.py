"""sRGB pictures → the counts of a simulated sensor, after Brooks et al., "Unprocessing Images" (CVPR 2019).

Everything is batched, stays on the pictures' device, and never waits for it.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from rawdet_hf.sensor.bayer import photosites
from rawdet_hf.sensor.colour import RGB_TO_XYZ
from rawdet_hf.sensor.exposures import FULL_SCALE, Exposures

_XYZ_TO_CAMERAS = (
    ((1.0234, -0.2969, -0.2266), (-0.5625, 1.6328, -0.0469), (-0.0703, 0.2188, 0.6406)),
    ((0.4913, -0.0541, -0.0202), (-0.613, 1.3513, 0.2906), (-0.1564, 0.2151, 0.7183)),
    ((0.838, -0.263, -0.0639), (-0.2887, 1.0725, 0.2496), (-0.0627, 0.1427, 0.5438)),
    ((0.6596, -0.2079, -0.0562), (-0.4782, 1.3016, 0.1933), (-0.097, 0.1581, 0.5181)),
)
_PLANE_COLOURS = (0, 1, 1, 2)


@dataclass(frozen=True)
class Capture:
    """How each picture of a batch is taken."""

    colour_matrix: Tensor  # B×3×3, from linear sRGB to the camera's colours
    gains: Tensor  # B×3, which undo white balance and digital gain
    brightness: Tensor  # B: the mean signal, as a share of full scale
    shot: Tensor  # B: the noise has variance shot·signal + read, on the same scale
    read: Tensor  # B

    def stated_colour(self) -> Tensor:
        """B×4×3: the white balance above the matrix to sRGB, as the camera's files would state them."""
        balance = self.gains[:, 1:2] / self.gains
        return torch.cat([balance[:, None], torch.linalg.inv_ex(self.colour_matrix).inverse], 1)


def draw_capture(
    count: int, exposures: Exposures, device: torch.device | str = "cpu", generator: torch.Generator | None = None
) -> Capture:
    """A random camera and exposure for each of `count` pictures. A `generator` must be on `device`."""
    uniform = torch.rand(8, count, device=device, generator=generator)
    normal = torch.randn(2, count, device=device, generator=generator)
    matrices = ((uniform[:4, :, None, None] + 1e-8) * _rgb_to_cameras(uniform.device)[:, None]).sum(0)
    red, blue = 1.9 + 0.5 * uniform[4], 1.5 + 0.4 * uniform[5]
    shot = _log_uniform(uniform[6], *exposures.noise) ** 2 / FULL_SCALE
    return Capture(
        colour_matrix=matrices / matrices.sum(2, keepdim=True),
        gains=torch.stack([1 / red, torch.ones_like(red), 1 / blue], 1) * (0.8 + 0.1 * normal[0, :, None]),
        brightness=_log_uniform(uniform[7], *exposures.brightness) / FULL_SCALE,
        shot=shot,
        read=shot**2.18 * (1.2 + 0.26 * normal[1]).exp(),
    )


def unprocess(
    pictures: Tensor,
    capture: Capture,
    *,
    cfa: str | None = "RGGB",
    black_level: float = 0,
    white_level: float = FULL_SCALE,
    generator: torch.Generator | None = None,
) -> Tensor:
    """B×3×H×W sRGB in 0–1 → B×4×H/2×W/2 planes of whole counts as R, G, G, B, in float32.

    With no `cfa`, each pixel stands for a whole quad, and the planes keep the pictures' size.
    """
    signal = _planes(_camera_colours(pictures.float(), capture), cfa)
    exposure = capture.brightness / signal.mean((1, 2, 3)).clamp(min=1e-12)
    signal *= _each(exposure)
    deviation = torch.addcmul(_each(capture.read), _each(capture.shot), signal).sqrt_()
    signal.addcmul_(deviation, torch.randn(signal.shape, device=signal.device, generator=generator))
    return signal.mul_(white_level - black_level).add_(black_level).round_().clamp_(0, white_level)


def enlarged(pictures: Tensor, photosites: int) -> Tensor:
    """B×3×H×W, with `photosites` along the side of each pixel."""
    if photosites == 1:
        return pictures
    return torch.nn.functional.interpolate(pictures.float(), scale_factor=photosites, mode="bicubic").clamp_(0, 1)


def _camera_colours(pictures: Tensor, capture: Capture) -> Tensor:
    # The inverse of the smoothstep tone curve, then of the display's gamma.
    linear = (1 - 2 * pictures).clamp_(-1, 1).asin_().div_(-3).sin_().add_(0.5).clamp_(min=1e-8).pow_(2.2)
    # Not a matrix product, which autocast and TF32 would round.
    columns = capture.colour_matrix[..., None, None]
    colours = linear[:, :1] * columns[:, :, 0]
    colours.addcmul_(linear[:, 1:2], columns[:, :, 1]).addcmul_(linear[:, 2:], columns[:, :, 2])
    # What was clipped in the picture was brighter than white, so it is not dimmed.
    clipped = colours.mean(1, keepdim=True).sub_(0.9).clamp_(min=0).div_(0.1).square_()
    gains = capture.gains[..., None, None]
    return colours.mul_(torch.addcmul(gains, clipped, (1 - gains).clamp(min=0))).clamp_(0, 1)


def _planes(colours: Tensor, cfa: str | None) -> Tensor:
    """An odd last row or column is left out of a mosaic."""
    if cfa is None:
        return torch.stack([colours[:, colour] for colour in _PLANE_COLOURS], 1)
    height, width = (side - side % 2 for side in colours.shape[2:])
    sites = zip(_PLANE_COLOURS, photosites(cfa), strict=True)
    return torch.stack([colours[:, colour, row:height:2, column:width:2] for colour, (row, column) in sites], 1)


@cache
def _rgb_to_cameras(device: torch.device) -> Tensor:
    matrices = torch.tensor(_XYZ_TO_CAMERAS, dtype=torch.float64) @ torch.tensor(RGB_TO_XYZ, dtype=torch.float64)
    return matrices.float().to(device)


def _log_uniform(uniform: Tensor, low: float, high: float) -> Tensor:
    return torch.full_like(uniform, low) if low == high else low * (uniform * math.log(high / low)).exp()


def _each(values: Tensor) -> Tensor:
    return values[:, None, None, None]
