from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rawdet_hf import RawDetImageProcessor, RawFrame
from rawdet_hf.sensor.exposures import Exposures
from rawdet_hf.sensor.readouts import READOUTS
from rawdet_hf.training.pretraining.exposing import exposed, read_out_planes


def config(readout="blend", photosites=1, demosaic=True):
    return SimpleNamespace(readout=readout, photosites=photosites, demosaic=demosaic)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("own", [config(), config("bin", 5)])
def test_a_seed_repeats_a_batch_even_under_autocast_and_no_two_pictures_share_an_exposure(own):
    pictures = torch.rand(1, 3, 8, 8, generator=seeded()).expand(2, -1, -1, -1)
    first = exposed(pictures, Exposures(), own, seeded(1)).counts
    with torch.autocast("cpu", torch.bfloat16):
        assert exposed(pictures, Exposures(), own, seeded(1)).counts.equal(first)
    assert not exposed(pictures, Exposures(), own, seeded(2)).counts.equal(first) and not first[0].equal(first[1])


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("photosites", [1, 2, 5])
def test_the_readout_is_the_processors(readout, photosites):
    size = 32, 48
    planes = torch.randint(65535, (4, *(side * photosites // 2 for side in size)), generator=seeded()).float()
    frame = RawFrame(planes.numpy(), np.zeros(4), 65535, (32 * photosites, 48 * photosites))
    expected = RawDetImageProcessor(32, size_divisor=1, readout=readout)(frame)
    batch = read_out_planes(planes[None], size, readout)
    torch.testing.assert_close(batch.counts, expected["pixel_values"], atol=0.5, rtol=1e-5)
    assert batch.readouts.equal(expected["readouts"]) and batch.image_sizes.equal(expected["image_sizes"])
    assert (batch.image_sizes if batch.sensor_sizes is None else batch.sensor_sizes).equal(expected["sensor_sizes"])


def test_a_black_picture_stays_finite_and_no_value_is_read_back():
    assert exposed(torch.zeros(1, 3, 4, 4), Exposures(), config()).counts.isfinite().all()
    for own in (config(), config(demosaic=False), config("bin", 3)):  # the meta device has no values to wait for
        assert exposed(torch.empty(2, 3, 8, 6, device="meta"), Exposures(), own).counts.shape == (2, 4, 8, 6)
