import math

import numpy as np
import pytest

from rawdet_hf.frontends.quantizer import Quantizer
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.tools.export.curve_table import curve_table
from rawdet_hf.utils.errors import RawDetError


def table(black, white, **settings):
    names, rows = curve_table(Quantizer(QuantizerSettings(**settings)), black, white)
    return names, rows.numpy()


def test_every_count_has_the_code_of_the_formula():
    names, rows = table(64, 1023, curve="log-gamma", bits=4, gamma=2.0)
    expected = [math.floor(15 * (math.log1p(max(count - 64, 0)) / math.log1p(959)) ** 2) for count in range(1024)]
    assert names == ["count", "code"] and rows.tolist() == list(map(list, enumerate(expected)))


def test_a_deep_sensor_lists_only_where_the_code_changes():
    _, rows = table(0, 2**18 - 1, curve="linear", bits=2)
    assert rows.tolist() == [[0, 0], [87381, 1], [174762, 2], [262143, 3]]


def test_auto_is_tabled_at_a_gain_of_one_and_without_dither():
    _, rows = table(0, 1000, curve="auto", bits=3, gamma=0.5)
    expected = np.minimum(8 * np.sqrt(rows[:, 0] / 1000) + 1e-6, 7).astype(int)
    assert (rows[:, 1] != expected).sum() <= 1  # 250 lies on a boundary


def test_an_unquantized_curve_gets_16_bits_and_srgb_has_none():
    assert table(0, 255, curve="gamma", bits=None)[1][-1].tolist() == [255, 65535]
    with pytest.raises(RawDetError, match="no curve"):
        table(0, 255, curve="srgb")
