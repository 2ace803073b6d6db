"""The adaptive module of RAOD (Xu et al. 2023): a γ for each frame and colour, and a tone curve for each pixel."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.frontends.isp.base import DARKEST, THUMBNAIL_SIDE, Isp

WIDTH = 16
PIECES = 8


class Raod(Isp):
    def __init__(self) -> None:
        super().__init__()
        self.global_convs = _convs([3, WIDTH, 2 * WIDTH, 4 * WIDTH, 2 * WIDTH])
        self.gammas = nn.Sequential(
            nn.Linear(2 * WIDTH, 4 * WIDTH), nn.LeakyReLU(0.1), nn.Linear(4 * WIDTH, 3, bias=False)
        )
        self.local_convs = _convs([3, WIDTH, 2 * WIDTH, 2 * WIDTH])
        self.curves = nn.Conv2d(2 * WIDTH, 2 * PIECES * 3, 3, padding=1)
        self.widen, self.narrow = nn.Conv2d(3, 16, 1), nn.Conv2d(16, 3, 1, bias=False)
        with torch.no_grad():  # the last two start as the identity, so that a trained detector starts on a picture
            self.widen.weight[:3, :, 0, 0] = torch.eye(3)
            self.widen.get_parameter("bias")[:3] = 0
            self.narrow.weight[:, :, 0, 0] = torch.eye(3, 16)

    def forward(self, pictures: Tensor, thumbnails: Tensor) -> list[Tensor]:
        gammas = _between(self.gammas(self.global_convs(thumbnails).mean((2, 3))), 1, 4)
        adjusted = (pictures.clamp(min=DARKEST) ** (1 / gammas[..., None, None]) + self._tone(pictures)) / 2
        return [self.narrow(functional.leaky_relu(self.widen(adjusted), 0.1, inplace=True)).float()]

    def _tone(self, pictures: Tensor) -> Tensor:
        """Curves of eight straight pieces from (0, 0) to (1, 1). They belong to places, so a tile predicts its own."""
        small = functional.interpolate(pictures, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), mode="bilinear", align_corners=True)
        widths, slopes = _between(self.curves(self.local_convs(small)), 0.1, 99.9).unflatten(1, (2, -1, 3)).unbind(1)
        widths = widths / widths.sum(1, keepdim=True)  # B×pieces×3×h×w
        slopes = slopes / (widths * slopes).sum(1, keepdim=True)
        # As a sum of bend × min(x, knot), a piece takes two passes over the full-size picture.
        bends = slopes - torch.cat([slopes[:, 1:], torch.zeros_like(slopes[:, :1])], 1)
        toned = torch.zeros_like(pictures)
        for piece in zip(widths.cumsum(1).unbind(1), bends.unbind(1), strict=True):
            knot, bend = (
                functional.interpolate(part.contiguous(), pictures.shape[2:], mode="bilinear", align_corners=True)
                for part in piece
            )
            toned = toned.addcmul(bend, pictures.minimum(knot))
        return toned


def _convs(widths: list[int]) -> nn.Sequential:
    """All but the last halve the size."""
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(pairwise(widths), 2):
        layers += [nn.Conv2d(inputs, outputs, 3, 1 if index == len(widths) else 2, padding=1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def _between(values: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * (values.float().tanh() + 1) / 2
