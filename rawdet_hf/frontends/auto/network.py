"""The learned part of the reconstruction. `scripts/reconstruction` makes its weights."""

from functools import cache
from importlib.resources import files

import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (32, 48, 64)  # at ½, ¼ and ⅛ of the picture's size; most of the time goes to the first
STRIDE = 8
HINTS = 3


class Network(nn.Module):
    """Both parts take values that are centred on mid-grey. They have no norms, so frames do not mix."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.interpolation = nn.Conv2d(4, 16, 3, padding=1, bias=False)
        self.edges = nn.Sequential(nn.Conv2d(4, 32, 3, padding=1), nn.ReLU(True), nn.Conv2d(32, 16, 3, padding=1))
        self.analysis = nn.Conv2d(4, fine, 6, 2, 2)
        self.down = nn.ModuleList([nn.Conv2d(fine, middle, 2, 2), nn.Conv2d(middle, coarse, 2, 2)])
        self.hints = nn.Linear(HINTS, middle, bias=False)
        self.before, self.after = (nn.Conv2d(middle, middle, 3, padding=1) for _ in range(2))
        self.context = nn.Sequential(
            nn.Conv2d(coarse, coarse, 3, padding=1), nn.ReLU(True), nn.Conv2d(coarse, coarse, 3, padding=1)
        )
        self.up = nn.ModuleList([nn.ConvTranspose2d(coarse, middle, 2, 2), nn.ConvTranspose2d(middle, fine, 2, 2)])
        self.synthesis = nn.Conv2d(fine, 12, 3, padding=1)

    @classmethod
    def trained(cls) -> "Network":
        with torch.random.fork_rng(devices=[]):  # the detector's first weights do not depend on its curve
            network = cls()
        with torch.no_grad():
            for name, weight in network.named_parameters():
                weight.copy_(_shipped()[name])
        return network

    def demosaic(self, planes: Tensor) -> Tensor:
        """B×4×h×w of an RGGB mosaic → B×4×2h×2w, as if each photosite were a quad."""
        planes = planes.contiguous(memory_format=torch.channels_last)
        return _spread(self.interpolation(planes) + self.edges(planes))

    def forward(self, planes: Tensor, hints: Tensor) -> Tensor:
        """B×4×H×W, in multiples of STRIDE → B×3×H×W: what to add to red, green and blue."""
        # Two columns at least, since a CPU's bf16 gets the gradient of a map of one wrong.
        padded = functional.pad(planes, (0, STRIDE))
        fine = self.analysis(padded.contiguous(memory_format=torch.channels_last))
        middle = (self.down[0](fine.relu()) + self.hints(hints)[:, :, None, None]).relu_()
        middle = self.before(middle).relu_()
        coarse = self.down[1](middle).relu_()
        middle = self.after(self.up[0](coarse + self.context(coarse)).add_(middle).relu_()).relu_()
        return _spread(self.synthesis(self.up[1](middle).add_(fine).relu_()))[..., :-STRIDE]


def _spread(maps: Tensor) -> Tensor:
    """B×4C×h×w → B×C×2h×2w in float32."""
    return functional.pixel_shuffle(maps.contiguous(), 2).float()


@cache
def _shipped() -> dict[str, Tensor]:
    return load(files(__package__).joinpath("reconstruction.safetensors").read_bytes())
