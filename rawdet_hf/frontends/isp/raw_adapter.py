"""The input-level adapters of RAW-Adapter (Cui and Harada 2024): denoising, white balance, a matrix and a look-up."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.frontends.isp.base import DARKEST, Isp

WIDTHS = (3, 8, 16, 32, 64)
LOOKUP_WIDTH = 32


class QueryPredictor(nn.Module):
    """One number for each learned query, which reads the thumbnail through one attention head. All start at 0."""

    def __init__(self, count: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(WIDTHS):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.GELU()]
        self.convs = nn.Sequential(*layers[:-1])
        self.queries = nn.Parameter(torch.randn(count, WIDTHS[-1]))
        self.keys_and_values = nn.Linear(WIDTHS[-1], 2 * WIDTHS[-1], bias=False)
        self.readout = nn.Parameter(torch.zeros(count, WIDTHS[-1]))

    def forward(self, thumbnails: Tensor) -> Tensor:
        keys, values = self.keys_and_values(self.convs(thumbnails).flatten(2).mT).chunk(2, -1)
        answers = (self.queries @ keys.mT / WIDTHS[-1] ** 0.5).softmax(-1) @ values
        return (answers.float() * self.readout).mean(-1)


class RawAdapter(Isp):
    """Gives the paper's five pictures. A ResNet also reads the first four; see `AdaptedResNet`."""

    def __init__(self) -> None:
        super().__init__()
        self.denoising, self.colour = QueryPredictor(4), QueryPredictor(10)
        hidden = (part for _ in range(3) for part in (nn.Linear(LOOKUP_WIDTH, LOOKUP_WIDTH), nn.Tanh()))
        last = nn.Linear(LOOKUP_WIDTH, 3)
        nn.init.zeros_(last.weight)  # so that a trained detector starts on the picture that it knows
        nn.init.zeros_(last.bias)
        self.lookup = nn.Sequential(nn.Linear(3, LOOKUP_WIDTH), nn.ReLU(inplace=True), *hidden, last)

    def forward(self, pictures: Tensor, thumbnails: Tensor) -> list[Tensor]:
        settings = self.denoising(thumbnails)
        denoised, thumbnails = _denoise(pictures, settings), _denoise(thumbnails, settings)
        settings = self.colour(thumbnails)
        balanced = denoised * _shades_of_grey(thumbnails, 1 + settings[:, :1].clamp(min=0))[..., None, None]
        matrix = torch.eye(3, device=pictures.device) + 0.1 * settings[:, 1:].unflatten(1, (3, 3))
        # Not a matrix product, which autocast would round.
        red, green, blue = matrix[..., None, None].unbind(2)
        corrected = (red * balanced[:, :1]).addcmul(green, balanced[:, 1:2]).addcmul(blue, balanced[:, 2:])
        corrected = corrected.clamp(DARKEST, 1.0)
        finished = (corrected + self.lookup(corrected.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)).clamp(0, 1)
        return [pictures, denoised, balanced, corrected, finished]


def _denoise(pictures: Tensor, settings: Tensor) -> Tensor:
    """A gain and a 3×3 Gaussian blur, to which a share of the detail is given back."""
    gain, across, down, detail = settings[..., None, None, None].unbind(1)
    padded = functional.pad(pictures, (1, 1, 1, 1), mode="replicate")
    side, centre = _gaussian_taps(3 + 0.1 * across)
    blurred = ((padded[..., :-2] + padded[..., 2:]) * side).addcmul(padded[..., 1:-1], centre)
    side, centre = (tap * (1 + gain) for tap in _gaussian_taps(2 + 0.1 * down))
    blurred = ((blurred[:, :, :-2] + blurred[:, :, 2:]) * side).addcmul(blurred[:, :, 1:-1], centre)
    return blurred.lerp(pictures, detail.sigmoid()).clamp(DARKEST, 1.0)


def _gaussian_taps(sigma: Tensor) -> tuple[Tensor, Tensor]:
    side = (-0.5 / sigma.square().clamp(min=1e-2)).exp()
    return side / (1 + 2 * side), 1 / (1 + 2 * side)


def _shades_of_grey(thumbnails: Tensor, exponent: Tensor) -> Tensor:
    """B×3 gains that make the colours' power means equal. In logarithms, since a dark frame's powers underflow."""
    sums = (thumbnails.flatten(2).log() * exponent[..., None]).logsumexp(2)
    return ((sums - sums.logsumexp(1, keepdim=True)).neg().exp() / 3) ** (1 / exponent)
