from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from rawdet_hf import Quantizer, QuantizerSettings, RawDetImageProcessor, RawFrame
from rawdet_hf.data.collate import raw_batch
from rawdet_hf.sensor.bayer import BAYER_ORDERS
from rawdet_hf.sensor.binning import binned
from rawdet_hf.sensor.demosaic import demosaic
from rawdet_hf.sensor.readouts import read_out

LINEAR = Quantizer(QuantizerSettings("linear", None))


def mosaic(height, width, cfa="RGGB"):
    planes = np.random.default_rng(height).integers(0, 1024, (4, height, width), np.uint16)
    return RawFrame(planes, np.zeros(4), 1023, (2 * height, 2 * width), cfa=cfa)


def colours(planes):
    return torch.from_numpy(np.stack([planes[0], planes[1] / 2 + planes[2] / 2, planes[3]]) / 1023).float()


@given(st.sampled_from(BAYER_ORDERS), st.integers(21, 90), st.integers(31, 90))
def test_a_small_frame_is_demosaiced_at_its_full_size_and_then_resized(cfa, height, width):
    frame = mosaic(20, 30, cfa)
    expected = torch.nn.functional.interpolate(colours(demosaic(frame).planes)[None], (height, width), mode="bilinear")
    found = LINEAR(raw_batch([read_out(frame, (height, width), "bin")]))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@given(st.integers(5, 60), st.integers(5, 90))
def test_under_full_the_host_averages_as_the_sensor_would_have(height, width):
    frame = mosaic(60, 90)
    found = LINEAR(raw_batch([read_out(frame, (height, width), "full")]))[0]
    torch.testing.assert_close(found, colours(binned(frame.planes, (height, width))), atol=1e-4, rtol=0)


def test_under_full_the_codes_are_averaged_and_not_the_counts():
    frame, quantizer = mosaic(120, 120), Quantizer(QuantizerSettings("linear", 2))
    full, means = (quantizer(raw_batch([read_out(frame, (12, 12), name)])) for name in ("full", "bin"))
    assert len(full.unique()) > 30 > len(means.unique())


@pytest.mark.parametrize("readout", ["bin", "full"])
def test_frames_of_every_kind_share_a_batch(readout):
    frames = [mosaic(20, 30, "GBRG"), mosaic(100, 90), replace(mosaic(30, 20), is_mosaic=False, size=(30, 20))]
    fitted = [RawDetImageProcessor(48, readout=readout).fit(frame) for frame in frames]
    for together, frame in zip(LINEAR(raw_batch(fitted)), fitted, strict=True):
        height, width = frame.input_size
        torch.testing.assert_close(together[:, :height, :width], LINEAR(raw_batch([frame]))[0], atol=1e-4, rtol=0)
