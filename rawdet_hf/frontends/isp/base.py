"""What the trainable ISPs share. An ISP sits between the quantizer and the detector."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.frontends.batch import RawBatch

THUMBNAIL_SIDE = 256
DARKEST = 1e-5  # powers below 1 have no finite slope at 0


class Isp(nn.Module):
    def forward(self, pictures: Tensor, thumbnails: Tensor) -> list[Tensor]:
        """The picture after each stage, the finished one last. All are B×3×H×W in float32, from about 0 to 1.

        Whatever holds for a whole frame is predicted from its thumbnail, even where `pictures` are tiles.
        """
        raise NotImplementedError


def run_isp(isp: Isp, quantizer: nn.Module, batch: RawBatch) -> list[Tensor]:
    pictures = quantizer(batch)
    if batch.overview is None:
        return isp(pictures, _thumbnails(pictures, batch.image_sizes))
    whole = batch.whole_frames()
    return isp(pictures, _thumbnails(quantizer(whole), whole.image_sizes))


def _thumbnails(pictures: Tensor, image_sizes: Tensor) -> Tensor:
    """A bilinear 256² copy of each frame, from corner to corner and without its padding."""
    steps = torch.arange(THUMBNAIL_SIDE, device=pictures.device) / (THUMBNAIL_SIDE - 1)
    # From −1 to 1 across the padded picture.
    rows, columns = (
        (2 * steps * (image_sizes[:, axis, None] - 1) + 1) / pictures.shape[2 + axis] - 1 for axis in range(2)
    )
    grid = torch.stack(torch.broadcast_tensors(columns[:, None], rows[:, :, None]), -1)
    return functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
