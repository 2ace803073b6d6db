from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from rawdet_hf.sensor.bayer import BAYER_ORDERS, split_planes
from rawdet_hf.sensor.exposures import Exposures
from rawdet_hf.sensor.unprocessing import draw_capture, unprocess
from rawdet_hf.utils.errors import RawDetError


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def capture_of(count, brightness, noise):
    return draw_capture(count, Exposures(brightness=(brightness,), noise=(noise,)), generator=seeded())


@given(st.sampled_from(BAYER_ORDERS), st.integers(2, 9), st.integers(2, 9), st.integers(0, 99))
def test_without_noise_it_is_the_published_formula(cfa, height, width, seed):
    pictures = torch.rand(1, 3, height, width, generator=seeded(seed))
    pictures[..., 0, 0] = 0.999
    capture = capture_of(1, 3000, 0)
    linear = (0.5 - np.sin(np.arcsin(1 - 2 * pictures[0].double().numpy().transpose(1, 2, 0)) / 3)) ** 2.2
    colours, gains = linear @ capture.colour_matrix[0].numpy().T, capture.gains[0].numpy()
    mask = (np.maximum(colours.mean(2, keepdims=True) - 0.9, 0) / 0.1) ** 2
    colours = (colours * np.maximum(mask + (1 - mask) * gains, gains)).clip(0, 1)
    filters = np.tile(np.reshape(["RGB".index(letter) for letter in cfa], (2, 2)), (5, 5))[:height, :width]
    planes = split_planes(np.take_along_axis(colours, filters[..., None], 2)[..., 0], cfa)
    expected = (planes * 3000 / planes.mean()).clip(max=65535)
    np.testing.assert_allclose(unprocess(pictures, capture, cfa=cfa)[0], expected, atol=0.6, rtol=1e-3)


@pytest.mark.parametrize("brightness", [80, 791, 8000])
def test_the_mean_is_the_brightness_asked_for(brightness):
    pictures = torch.rand(4, 3, 128, 128, generator=seeded()) * torch.tensor([0.3, 0.5, 0.7, 0.9])[:, None, None, None]
    counts = unprocess(pictures, capture_of(4, brightness, 1), generator=seeded())
    np.testing.assert_allclose(counts.mean((1, 2, 3)), brightness, rtol=0.01)
    assert counts.equal(counts.round())


@pytest.mark.parametrize(("brightness", "noise"), [(80, 1), (791, 4), (8000, 10)])
def test_noise_has_the_variance_of_shot_and_read_noise(brightness, noise):
    grey, capture = torch.full((1, 3, 400, 400), 0.5), capture_of(1, brightness, noise)
    counts = unprocess(grey, capture, generator=seeded())[0]
    expected = noise**2 * counts.mean((1, 2)) + capture.read * 65535**2 + 1 / 12
    np.testing.assert_allclose(counts.var((1, 2)), expected, rtol=0.03)
    assert abs(np.corrcoef(counts[1].flatten(), counts[2].flatten())[0, 1]) < 0.02


def test_a_black_level_keeps_the_noise_below_black():
    capture = replace(capture_of(1, 80, 10), read=torch.tensor([1e-5]))
    counts = unprocess(torch.ones(1, 3, 400, 400), capture, black_level=600, white_level=16383, generator=seeded())
    assert counts.min() < 500 and counts.mean() == pytest.approx(600 + 80 / 65535 * 15783, abs=0.5)


def test_captures_follow_their_distributions():
    capture = draw_capture(20_000, Exposures(brightness=(8000, 80), noise=(1, 9)), generator=seeded())
    quantiles = torch.tensor([0, 0.5, 1])
    np.testing.assert_allclose((capture.brightness * 65535).quantile(quantiles), [80, 800, 8000], rtol=0.05)
    np.testing.assert_allclose((capture.shot * 65535).sqrt().quantile(quantiles), [1, 3, 9], rtol=0.05)
    scatter = capture.read.log() - 2.18 * capture.shot.log()
    np.testing.assert_allclose([scatter.mean(), scatter.std()], [1.2, 0.26], atol=0.01)
    red, green, blue = capture.gains.T
    np.testing.assert_allclose([green.mean(), green.std()], [0.8, 0.1], atol=0.005)
    np.testing.assert_allclose([*(green / red).aminmax(), *(green / blue).aminmax()], [1.9, 2.4, 1.5, 1.9], atol=0.01)
    np.testing.assert_allclose(capture.colour_matrix.sum(2), 1, atol=1e-5)


@pytest.mark.parametrize(
    "values", [{"brightness": (0,)}, {"brightness": (1, 2, 3)}, {"noise": (0, 5)}, {"noise": (float("nan"),)}]
)
def test_impossible_ranges_are_refused(values):
    with pytest.raises(RawDetError, match=r"(brightness|noise)` cannot be"):
        Exposures(**values)
