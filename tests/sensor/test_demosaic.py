from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.ndimage import convolve

from rawdet_hf.sensor.bayer import BAYER_ORDERS
from rawdet_hf.sensor.demosaic import demosaic, demosaic_resized, interpolate
from rawdet_hf.sensor.reading import frame_from_array
from rawdet_hf.sensor.resizing import resize_frame

MOSAIC = np.random.default_rng(0).integers(0, 16384, (10, 14)).astype(np.uint16)


def by_convolution(mosaic, cfa):
    letters = np.tile(np.reshape(list(cfa), (2, 2)), (5, 7))
    square, cross = np.outer([1, 2, 1], [1, 2, 1]) / 4, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    kernels = {"R": square, "G": cross, "B": square}
    return np.stack([convolve(1.0 * mosaic * (letters == name), kernels[name], mode="mirror") for name in "RGGB"])


@pytest.mark.parametrize("cfa", BAYER_ORDERS)
def test_equals_the_three_by_three_kernels_with_reflected_edges(cfa):
    frame = demosaic(frame_from_array(MOSAIC, cfa=cfa, black_level=0, white_level=16383))
    assert np.array_equal(frame.planes, by_convolution(MOSAIC, cfa))
    assert (frame.size, frame.is_mosaic) == ((10, 14), False)
    assert demosaic(frame) is frame


def test_greens_with_different_black_levels_leave_no_checkerboard():
    frame = frame_from_array(np.tile([[10, 20], [30, 40]], (4, 4)), cfa="RGGB", black_level=0, white_level=255)
    result = demosaic(replace(frame, black_level=np.array([10, 20, 30, 40])))
    assert (result.planes == result.black_level[:, None, None]).all()


def test_a_batch_of_tensors_takes_the_same_arithmetic():
    planes = frame_from_array(MOSAIC, cfa="GRBG", black_level=0, white_level=16383).planes.astype(np.float32)
    colours = torch.empty(2, 3, 10, 14)
    interpolate(torch.from_numpy(np.stack([planes, 2 * planes])), "GRBG", *colours.unbind(1))
    assert np.array_equal(colours[1], 2 * by_convolution(MOSAIC, "GRBG")[[0, 1, 3]])


@given(cfa=st.sampled_from(BAYER_ORDERS), size=st.tuples(st.integers(1, 70), st.integers(1, 20)))
def test_resizing_on_the_way_equals_the_two_steps(cfa, size):
    frame = frame_from_array(MOSAIC, cfa=cfa, black_level=(10, 20, 50, 40), white_level=16383)
    direct, expected = demosaic_resized(frame, size), resize_frame(demosaic(frame), size, "bilinear")
    assert np.abs(direct.planes - expected.planes).max() < 0.05
    assert np.array_equal(direct.black_level, expected.black_level)
