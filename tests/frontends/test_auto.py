from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from rawdet_hf import Quantizer, QuantizerSettings, RawFrame
from rawdet_hf.data.collate import batch_frames
from rawdet_hf.frontends.auto.network import Network
from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.sensor.bayer import BAYER_ORDERS, split_planes
from rawdet_hf.sensor.readouts import read_out
from rawdet_hf.sensor.resizing import resize_frame

CAMERA = np.array([0.5, 1, 1, 0.6])[:, None, None]  # how a grey surface answers
BALANCE, MATRIX = np.array([2, 1, 1 / 0.6]), np.array([[1.7, -0.6, -0.1], [-0.2, 1.5, -0.3], [0, -0.5, 1.5]])


def frame(light, black=512, white=16383, **fields):
    """As binning leaves it."""
    planes = (black + np.broadcast_to(light, (4, 96, 128)) * (white - black)).round().clip(0, white)
    return RawFrame(planes.astype(np.uint32), np.full(4, black), white, (960, 1280), readout="bin", **fields)


def batch(*frames):
    inputs = batch_frames(frames, 1)
    return RawBatch(inputs.pop("pixel_values"), **inputs)


def picture(source, bits=4, version=2):
    return Quantizer(QuantizerSettings("auto", bits, auto_version=version))(batch(source))[0].detach()


def scene(seed=0):
    patches = np.random.default_rng(seed).uniform(0.02, 1, (1, 12, 16)) ** 2
    return CAMERA * patches.repeat(8, 1).repeat(8, 2)


@given(st.integers(1, 8), st.integers(0, 99))
def test_only_the_codes_reach_the_model(bits, seed):
    """Counts are changed wherever that leaves the code as it was; the picture must not move at all."""
    quantizer, random = Quantizer(QuantizerSettings("auto", bits)), np.random.default_rng(seed)
    first = batch(read_out(replace(frame(scene(seed)), size=(192, 256) if seed % 2 else (960, 1280)), (96, 128), "bin"))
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
    small = replace(frame(scene(1) / 30), planes=frame(scene(1) / 30).planes[:, :64, :64], size=(640, 640))
    together = Quantizer(QuantizerSettings("auto", 4))(batch(small, frame(scene())))
    torch.testing.assert_close(together[0, :, :24, :24], picture(small)[:, :24, :24], atol=1e-3, rtol=0)
    assert (together[0, :, :64, :64] - picture(small)).abs().mean() < 0.01


def test_it_is_small_and_every_weight_learns():
    quantizer = Quantizer(QuantizerSettings("auto", 4))
    noisy = frame(scene() * np.random.default_rng(0).uniform(0.5, 1, (4, 96, 128)))
    quantizer(batch(resize_frame(replace(noisy, size=(192, 256)), (192, 256)))).square().sum().backward()
    assert sum(weight.nbytes for weight in quantizer.parameters()) < 10**6
    assert all(weight.grad.any() for weight in quantizer.parameters())


def test_making_one_draws_no_random_number():
    state = torch.get_rng_state()
    Quantizer(QuantizerSettings("auto", 4))
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(("bits", "electrons"), [(8, 200), (4, 50), (4, 500), (2, 500)])
def test_the_network_removes_noise_and_dither(bits, electrons, monkeypatch):
    def roughness():
        patches = picture(noisy, bits).view(3, 12, 8, 16, 8)[:, :, 1:-1, :, 1:-1]
        return patches.std((2, 4)).mean() / patches.mean((2, 4)).std()

    noisy = frame(np.random.default_rng(0).poisson(scene() * electrons) / electrons / 4)
    found = roughness()
    monkeypatch.setattr(Network, "forward", lambda _, planes, hints: 0 * planes[:, :3])
    assert found < 0.7 * roughness()


@pytest.mark.parametrize("cfa", BAYER_ORDERS)
def test_a_small_frame_keeps_detail_that_its_quads_lack(cfa):
    rows, columns = np.mgrid[:96, :128]
    stripes = np.sin((rows + 2 * columns) * 0.55)
    counts = (4000 * (0.6 + 0.25 * stripes) ** 2.2).astype(np.uint16)
    small = RawFrame(split_planes(counts, cfa), np.zeros(4), 4095, (96, 128), cfa=cfa)
    new, old = (picture(read_out(small, (96, 128), "bin"), 6, version)[:, 8:-8, 8:-8] for version in (2, 1))
    likeness = [np.corrcoef(found.mean(0).flatten(), stripes[8:-8, 8:-8].flatten())[0, 1] for found in (new, old)]
    assert likeness[0] > 0.98 and new.std() > 1.15 * old.std()
    assert (new - new.mean(0)).abs().mean() < 0.02  # and grey stays grey


def test_stated_colour_outranks_grey_world():
    lawn = scene() * np.array([0.55, 1, 1, 0.45])[:, None, None] / 2
    bleached, balanced, mixed = (
        picture(frame(lawn, **fields), 8).mean((1, 2))
        for fields in ({}, {"white_balance": BALANCE}, {"white_balance": BALANCE, "colour_matrix": MATRIX})
    )
    assert abs(bleached[1] - bleached[0]) < 0.03 < 0.1 < balanced[1] - balanced[0] < mixed[1] - mixed[0] - 0.05


@pytest.mark.parametrize("fields", [{}, {"white_balance": BALANCE, "colour_matrix": MATRIX}])
@pytest.mark.parametrize("saturation", [1, 0.7, 0.25])
def test_a_blown_sky_is_white_even_under_the_stated_white_level(saturation, fields):
    light = scene() * saturation
    light[:, :32] = saturation
    assert picture(frame(light, **fields))[:, 4:24, 4:-4].mean((1, 2)).min() > 0.97


def test_clean_shadows_beside_sunlight_stay_visible_and_noisy_ones_are_not_lifted():
    light = scene() * 0 + CAMERA * 0.9
    light[:, :48] = CAMERA * 0.02
    noisy = np.random.default_rng(0).poisson(light * 100) / 100
    old, new, night = (picture(frame(each), 8, v)[:, 4:40].mean() for each, v in ((light, 1), (light, 2), (noisy, 2)))
    assert old < 0.15 and night < 0.17 and new > 0.24


def test_a_frame_of_three_colours_sends_three_codes_a_pixel():
    source, quantizer = batch(replace(frame(scene()), is_mosaic=False)), Quantizer(QuantizerSettings("auto", 2))
    codes = quantizer.photosite_codes(source, quantizer.dither(source))
    assert codes[:, 1].equal(codes[:, 2])


@pytest.mark.parametrize("size", [(61, 90), (64, 64)])
def test_padding_leaves_no_mark_on_a_frames_edges(size):
    whole = frame(CAMERA * np.linspace(0.1, 0.6, 128))
    cut = replace(whole, planes=whole.planes[:, : size[0], : size[1]])
    padded = Quantizer(QuantizerSettings("auto", 8))(batch(cut, whole))[0, :, : size[0], : size[1]]
    assert (padded - picture(cut, 8)).abs().max() < 0.04
