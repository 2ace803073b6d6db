"""RAWDet-7's quantization, in plain float64."""

import numpy as np
import torch


def codes_of(mosaic, curve, bits, black, white, gamma=1.0, zurich_order=False):
    """h×w×3. The authors' version is this with black 0 and white 2^N − 1."""
    signal, span = np.clip(mosaic.astype(np.float64) - black, 0, white - black), white - black
    unit = np.log(signal + 1) / np.log(span + 1) if "log" in curve else signal / span
    codes = np.floor(unit ** (gamma if "gamma" in curve else 1) * (2**bits - 1))
    red, green, other_green, blue = codes[::2, ::2], codes[::2, 1::2], codes[1::2, ::2], codes[1::2, 1::2]
    if zurich_order:
        other_green, blue = blue, other_green
    return np.stack([red, np.floor((green + other_green) / 2), blue], 2)


def levels_of(planes, curve, bits, black, white, gamma=1.0, whole=None):
    """4×h×w codes before their floor, from a black level for each plane. A log is stretched over `whole`, if given."""
    black = torch.as_tensor(black).double()[:, None, None]
    span = float(white) - black

    def unit(counts):
        signal = (counts.double() - black).clamp(min=0).minimum(span)
        return signal.log1p() / span.log1p() if "log" in curve else signal / span

    values = unit(planes)
    if whole is not None and "log" in curve:
        low, high = unit(whole).aminmax()
        values = ((values - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
    return (values**gamma if "gamma" in curve else values) * (2**bits - 1)
