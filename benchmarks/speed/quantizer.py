"""One frame from the host through the `gamma` curve at 4 bits, and back to γ.

The peer works in the authors' order: it quantizes the whole mosaic, and then resizes. Ours takes sampled counts.
"""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.speed.timing import measure
from rawdet_hf import Quantizer, QuantizerSettings
from rawdet_hf.frontends.batch import RawBatch

BITS, GAMMA = 4, 0.45


def run(side, sensor, setting, job):
    return measure(job, partial(our_step if side == "ours" else authors_step, sensor, setting.device), setting)


def make_planes(size, depth):
    counts = np.random.default_rng(0).integers(2**depth, size=(1, 4, *size))
    return torch.from_numpy(counts.astype(np.uint16 if depth <= 16 else np.uint32))


def our_step(sensor, device, size):
    depth = sensor[2]
    quantizer = Quantizer(QuantizerSettings("gamma", BITS, GAMMA)).to(device)
    parts = make_planes(size, depth), torch.zeros(1, 4), torch.tensor([2.0**depth - 1]), torch.tensor([size])
    return lambda: quantizer(RawBatch(*(part.to(device) for part in parts))).sum().backward()


def authors_step(sensor, device, size):
    (height, width, depth), top = sensor, 2**BITS - 1
    planes = make_planes((height // 2, width // 2), depth)
    gamma = torch.tensor(GAMMA, device=device, requires_grad=True)

    def step():
        levels = (planes.to(device).float() / (2**depth - 1)) ** gamma * top
        red, green1, green2, blue = (levels + (levels.floor() - levels).detach()).unbind(1)
        functional.interpolate(torch.stack([red, (green1 + green2) / 2, blue], 1) / top, size).sum().backward()

    return step
