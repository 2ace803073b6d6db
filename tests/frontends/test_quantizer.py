import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from support.formulas import codes_of

from rawdet_hf import Quantizer, QuantizerSettings, RawDetError
from rawdet_hf.frontends.batch import RawBatch, group_id

PAPER_CURVES = ["linear", "log", "gamma", "log-gamma"]
LEVELS = [(0, 1023), (0, 4095), (600, 15520), (256, 51080), (0, 2**24 - 1)]


def batch_of(mosaic, black, white, sensor=None, time=None):
    planes = torch.from_numpy(np.stack([mosaic[row::2, column::2] for row in (0, 1) for column in (0, 1)]))[None]
    levels = torch.full((1, 4), float(black)), torch.tensor([float(white)])
    return RawBatch(
        planes, *levels, torch.tensor([planes.shape[2:]]), torch.tensor([[group_id(sensor), group_id(time)]])
    )


def exposure(white, seed=0):
    """Counts over every order of magnitude, from under black to past white."""
    return (np.exp(np.random.default_rng(seed).uniform(0, np.log(1.2 * white), (200, 200))) - 1).astype(np.uint32)


@given(
    st.sampled_from(PAPER_CURVES), st.integers(1, 16), st.sampled_from(LEVELS), st.floats(0.1, 4), st.integers(0, 99)
)
def test_codes_equal_the_formulas_in_float64(curve, bits, levels, gamma, seed):
    quantizer, mosaic = Quantizer(QuantizerSettings(curve, bits, gamma)), exposure(levels[1], seed)
    mosaic[:2, :2], mosaic[:2, 2:4] = levels
    with torch.autocast("cpu", torch.bfloat16):
        codes = quantizer.codes(batch_of(mosaic, *levels))[0].detach().permute(1, 2, 0).numpy()
    held = quantizer.log_gamma.double().exp().item() if "gamma" in curve else 1
    assert (codes == codes_of(mosaic, curve, bits, *levels, held)).mean() >= 0.9999
    assert codes[0, :2].tolist() == [[0] * 3, [2**bits - 1] * 3]


@given(st.sampled_from(PAPER_CURVES), st.integers(1, 16) | st.none(), st.sampled_from(LEVELS))
def test_more_light_is_never_darker(curve, bits, levels):
    ramp = np.linspace(0, levels[1], 500).astype(np.uint32).repeat(2)[None].repeat(2, 0)
    picture = Quantizer(QuantizerSettings(curve, bits, 0.4))(batch_of(ramp, *levels))
    assert (picture.diff() >= 0).all() and (picture.min(), picture.max()) == (0, 1)


@pytest.mark.parametrize("curve", ["gamma", "log-gamma", "auto"])
@pytest.mark.parametrize("gamma", [1e-4, 1, 5])
def test_gamma_has_a_finite_gradient_among_zero_counts(curve, gamma):
    quantizer, mosaic = Quantizer(QuantizerSettings(curve, 4, gamma)), exposure(4095)
    mosaic[:50] = 0
    quantizer(batch_of(mosaic, 0, 4095)).sum().backward()
    assert -np.inf < quantizer.log_gamma.grad.item() < 0


def test_the_gradient_passes_straight_through_the_floor():
    gradients = []
    for bits in (3, None):
        quantizer = Quantizer(QuantizerSettings("gamma", bits, 0.5))
        quantizer(batch_of(exposure(4095), 0, 4095)).sum().backward()
        gradients.append(quantizer.log_gamma.grad)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("mode", "sensor", "time", "gamma"),
    [
        ("sensor", "B", "day", 2),
        ("sensor", "new", "day", 0.5),
        ("time", "b", "day", 0.125),
        ("time", None, "night", 2),
        ("time", "a", None, 0.5),
    ],
)
def test_a_frame_takes_its_groups_gamma_or_the_geometric_mean(mode, sensor, time, gamma):
    quantizer = Quantizer(QuantizerSettings("gamma", None, gamma_mode=mode, sensors=("a", "b")))
    quantizer.load_state_dict({"log_gamma": torch.tensor([0.125, 2]).log()})
    picture = quantizer(batch_of(np.full((2, 2), 25), 0, 100, sensor, time))
    assert picture.max().item() == pytest.approx(0.25**gamma)


def test_the_frame_range_ignores_padding_and_follows_the_overview():
    quantizer = Quantizer(QuantizerSettings("log", 4, log_range="frame"))
    batch = batch_of(np.array([[9, 9, 99, 99, 0, 0]] * 2), 0, 1023)._replace(image_sizes=torch.tensor([[1, 2]]))
    assert quantizer.codes(batch)[0, 0, 0, :2].tolist() == [0, 15]
    whole = torch.tensor([0, 999]).expand(1, 4, 1, 2)
    assert quantizer.codes(batch._replace(overview=whole))[0, 0, 0, :2].tolist() == pytest.approx([5, 10], abs=1)


@pytest.mark.parametrize("fields", [{"bits": 0}, {"bits": 17}, {"gamma": 0}, {"gamma": np.nan}, {"curve": "lg"}])
def test_bad_settings_are_refused(fields):
    with pytest.raises(RawDetError):
        QuantizerSettings(**fields)
