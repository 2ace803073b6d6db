import numpy as np
import torch
from hypothesis import given, strategies as st

from rawdet_hf import Quantizer, QuantizerSettings, RawDetImageProcessor, RawFrame
from rawdet_hf.data.collate import batch_frames
from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.sensor.resizing import resize_frame

FRAME = RawFrame(np.random.default_rng(0).integers(0, 4096, (4, 20, 30), np.uint16), np.zeros(4), 4095, (40, 60))


def pictures(*frames):
    inputs = batch_frames(frames, 1)
    return Quantizer(QuantizerSettings("log", 4))(RawBatch(inputs.pop("pixel_values"), **inputs))


@given(st.integers(20, 90), st.integers(30, 90))
def test_an_enlarged_frame_is_the_bilinear_resize_of_its_own_codes(height, width):
    enlarged, untouched = pictures(resize_frame(FRAME, (height, width)), FRAME)
    expected = torch.nn.functional.interpolate(pictures(FRAME), (height, width), mode="bilinear")
    torch.testing.assert_close(enlarged, expected[0], atol=1e-5, rtol=0)
    assert torch.equal(untouched[:, :20, :30], pictures(FRAME)[0])
    assert not untouched[:, 20:].any() and not untouched[:, :, 30:].any()


def test_only_copies_are_interpolated():
    assert RawDetImageProcessor(64).fit(FRAME).distinct_size == (20, 30)
    assert RawDetImageProcessor(64, resample="bilinear").fit(FRAME).distinct_size == (64, 96)
    assert RawDetImageProcessor(64, protocol="published").fit(FRAME).distinct_size == (64, 96)
