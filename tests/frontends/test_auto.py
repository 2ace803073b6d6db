from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from rawdet_hf import Quantizer, QuantizerSettings, RawFrame
from rawdet_hf.data.collate import batch_frames
from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.sensor.resizing import resize_frame

CAMERA = np.array([0.5, 1, 1, 0.6])[:, None, None]  # how a grey surface answers


def frame(light, black=512, white=16383):
    planes = (black + np.broadcast_to(light, (4, 96, 128)) * (white - black)).round().clip(0, white)
    return RawFrame(planes.astype(np.uint32), np.full(4, black), white, (192, 256))


def batch(*frames):
    inputs = batch_frames(frames, 1)
    return RawBatch(inputs.pop("pixel_values"), **inputs)


def picture(source, bits=4):
    return Quantizer(QuantizerSettings("auto", bits))(batch(source))[0].detach()


def scene(seed=0):
    patches = np.random.default_rng(seed).uniform(0.02, 1, (1, 12, 16)) ** 2
    return CAMERA * patches.repeat(8, 1).repeat(8, 2)


@given(st.integers(1, 8), st.integers(0, 99))
def test_only_the_codes_reach_the_model(bits, seed):
    """Counts are changed wherever that leaves the code as it was; the picture must not move at all."""
    quantizer, random = Quantizer(QuantizerSettings("auto", bits)), np.random.default_rng(seed)
    first = batch(frame(scene(seed)))
    first = first._replace(counts=first.counts.long(), overview=first.counts)  # the gains stay those of the first
    dither = quantizer.dither(first)
    codes = quantizer.photosite_codes(first, dither)
    nudged = first.counts + torch.from_numpy(random.integers(-40, 41, codes.shape))
    same = quantizer.photosite_codes(first._replace(counts=nudged), dither) == codes
    second = first._replace(counts=nudged.where(same, first.counts))
    assert (second.counts != first.counts).float().mean() > 0.1
    assert torch.equal(quantizer(second), quantizer(first))
    assert set(codes.unique().tolist()) <= set(range(2**bits))


@given(st.integers(96, 400), st.integers(128, 500))
def test_the_copies_of_an_enlarged_photosite_share_its_code(height, width):
    quantizer, small = Quantizer(QuantizerSettings("auto", 2)), frame(scene())
    overview = batch(small).counts
    codes = [
        quantizer.codes(batch(f)._replace(overview=overview))[0] for f in (small, resize_frame(small, (height, width)))
    ]
    assert torch.equal(
        codes[0][:, torch.arange(height) * 96 // height][..., torch.arange(width) * 128 // width], codes[1]
    )


@pytest.mark.parametrize("size", [(96, 128), (107, 143), (211, 281)])
def test_dither_keeps_a_ramp_that_four_levels_would_lose(size):
    ramp = resize_frame(frame(CAMERA * np.linspace(0.03, 0.6, 128)), size)
    errors = (picture(ramp, 2) - picture(ramp, None))[..., size[1] // 16 : size[1] // 2]
    assert errors.abs().mean() < 0.03  # undithered, it would be a quarter of a code: 0.06


@pytest.mark.parametrize(("stops", "white"), [(3, 16383), (2, 2**24 - 1), (13, 2**24 - 1)])
def test_exposure_and_depth_do_not_change_the_picture(stops, white):
    dark = picture(frame(scene() / 2**stops, white=white), 8)
    assert (dark - picture(frame(scene() / 2), 8)).abs().mean() < 0.01
    assert 0.35 < dark.mean() < 0.65 and (dark[0] - dark[2]).abs().max() < 0.06


def test_lamps_neither_darken_nor_tint_a_night_street():
    light = scene() / 200
    light[:, :8, :48] = np.array([1, 0.7, 0.7, 0.1])[:, None, None]  # sodium lamps, 3% of the frame
    street = picture(frame(light))[:, 16:]
    assert street.mean() > 0.15
    assert (street[0] - street[2]).mean().abs() < 0.04


def test_flat_frames_stay_what_they_are():
    assert picture(frame(0.0)).max() < 0.05
    assert picture(frame(1.0)).min() > 0.95
    red, green, blue = picture(frame(np.array([0.4, 0.03, 0.03, 0.01])[:, None, None])).mean((1, 2))
    assert red > 0.8 and max(green, blue) < 0.5


def test_padding_and_neighbours_do_not_set_a_frames_gains():
    small = replace(frame(scene(1) / 30), planes=frame(scene(1) / 30).planes[:, :64, :64], size=(128, 128))
    together = Quantizer(QuantizerSettings("auto", 4))(batch(small, frame(scene())))
    torch.testing.assert_close(together[0, :, :62, :62], picture(small)[:, :62, :62])


def test_it_is_small_and_every_weight_learns():
    quantizer = Quantizer(QuantizerSettings("auto", 4))
    quantizer(batch(frame(scene() * np.random.default_rng(0).uniform(0.5, 1, (4, 96, 128))))).square().sum().backward()
    assert sum(weight.numel() for weight in quantizer.parameters()) <= 10_000
    assert all((weight.grad != 0).all() for weight in quantizer.parameters())
