"""The gain of each colour, as a sensor's controller would set it."""

import torch
from torch import Tensor

GRID = 64  # statistics come from GRID² evenly spread quads, so their cost does not grow with the frame
CLIPPED_SHARE = 0.003
LOWEST_MEAN = 0.3  # of the displayed picture; lamps may not push the rest of a frame below it
BALANCE_RANGE = (0.5, 4.0)  # red and blue against green; past this, grey-world would bleach a frame of one colour
MAX_GAIN = 2.0**20
DISPLAY_GAMMA = 1 / 2.2


def sample_grid(planes: Tensor, sizes: Tensor) -> Tensor:
    """B×C×H×W → B×C×GRID×GRID, from inside each frame."""
    steps = (torch.arange(GRID, device=planes.device) + 0.5) / GRID
    rows, columns = (steps * sizes[:, :, None]).long().unbind(1)
    index = (rows[:, :, None] * planes.shape[-1] + columns[:, None]).flatten(1)
    return planes.flatten(2).gather(2, index[:, None].expand(-1, planes.shape[1], -1)).unflatten(2, (GRID, GRID))


def auto_gains(samples: Tensor, white_balance: Tensor | None) -> Tensor:
    """B×4×1×1 gains, from B×4×h×w linear samples in 0–1 and B×3 stated gains, which are 0 where a file has none."""
    balance = grey_world(samples)
    if white_balance is not None:
        red, green, blue = white_balance[:, :, None, None].unbind(1)
        balance = torch.stack([red, green, green, blue], 1).where(green[:, None] > 0, balance)
    # All colours saturate at one count, which may be under the stated white level. Each reaches full scale by then.
    saturation = samples.amax((1, 2, 3), keepdim=True).clamp(min=1 / MAX_GAIN)
    return exposed(samples, balance, saturation, CLIPPED_SHARE)


def grey_world(samples: Tensor) -> Tensor:
    # A lamp outweighs a whole night street, so samples count for less the further they are above full scale.
    weights = 1 / (1 + (samples.amax(1, keepdim=True) / _brightest_allowed(samples)).square())
    red, green1, green2, blue = ((samples * weights).mean((2, 3), keepdim=True) + 1 / MAX_GAIN**2).unbind(1)
    green = (green1 + green2) / 2
    return (green[:, None] / torch.stack([red, green, green, blue], 1)).clamp(*BALANCE_RANGE)


def exposed(samples: Tensor, balance: Tensor, saturation: Tensor | float, clipped_share: float) -> Tensor:
    """`balance`, scaled so that the frame fills the range, and so that `saturation` is white."""
    balanced = samples * balance
    highlight = balanced.flatten(1).topk(round(clipped_share * 4 * GRID**2)).values[:, -1, None, None, None]
    full_scale = highlight.minimum(_brightest_allowed(balanced)).clamp(min=1 / MAX_GAIN)
    return balance / full_scale.minimum(saturation * balance.amin(1, keepdim=True))


def _brightest_allowed(samples: Tensor) -> Tensor:
    """The full scale at which the displayed picture would average LOWEST_MEAN."""
    displayed = (samples**DISPLAY_GAMMA).mean((1, 2, 3), keepdim=True)
    return ((displayed / LOWEST_MEAN) ** (1 / DISPLAY_GAMMA)).clamp(min=1 / MAX_GAIN)
