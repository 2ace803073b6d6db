"""A quantizer as a table from count to code."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from rawdet_hf.frontends.batch import RawBatch, group_id
from rawdet_hf.frontends.quantizer import Quantizer
from rawdet_hf.frontends.settings import MAX_BITS
from rawdet_hf.utils.errors import RawDetError

CHUNK = 2**16  # also the longest table that has a row for every count


@torch.no_grad()
def curve_table(quantizer: Quantizer, black_level: int, white_level: int) -> tuple[list[str], Tensor]:
    """Column names and rows: a count, then its code under each γ. An unquantized curve gets 16-bit codes.

    Past 16-bit counts, only those at which a code changes are listed. Per-frame gains are 1.
    """
    settings = quantizer.settings
    if settings.curve == "srgb":
        raise RawDetError("this model takes sRGB pictures, so it has no curve to write; export it to F.onnx")
    quantizer = copy.deepcopy(quantizer).cpu()
    quantizer.settings = replace(settings, bits=settings.bits or MAX_BITS, log_range="sensor")
    names = list(quantizer.gammas()) if len(quantizer.gammas()) > 1 else ["code"]
    rows = []
    for start in range(0, white_level + 1, CHUNK):
        counts = torch.arange(start - 1, min(start + CHUNK, white_level + 1))  # one more, to see the first change
        codes = torch.stack([_codes(quantizer, counts, black_level, white_level, name) for name in names], 1)
        listed = (codes.diff(dim=0) != 0).any(1) | (counts[1:] == 0) | (white_level < CHUNK)
        rows.append(torch.cat([counts[:, None], codes], 1)[1:][listed])
    return ["count", *(name if len(names) == 1 else f"code_{name}" for name in names)], torch.cat(rows)


def _codes(quantizer: Quantizer, counts: Tensor, black_level: int, white_level: int, group: str) -> Tensor:
    batch = RawBatch(
        counts.expand(1, 4, 1, -1),
        torch.full((1, 4), float(black_level)),
        torch.tensor([float(white_level)]),
        torch.tensor([[1, len(counts)]]),
        torch.full((1, 2), group_id(group)),
        overview=torch.full((1, 4, 1, 1), white_level),  # a white frame needs no gain
    )
    return quantizer.codes(batch, dithered=False)[0, 1, 0].long()
