import numpy as np
import pytest
from hypothesis import given, strategies as st

from rawdet_hf.sensor.bayer import BAYER_ORDERS, photosites
from rawdet_hf.sensor.demosaic import demosaic
from rawdet_hf.sensor.reading import frame_from_array
from rawdet_hf.sensor.resizing import centre_crop, crop_frame, fitted_size, flip_frame, resize_frame
from rawdet_hf.utils.errors import RawDetError

MOSAIC = np.random.default_rng(0).integers(0, 2**24, (24, 36)).astype(np.uint32)


def bayer(mosaic=MOSAIC, cfa="RGGB"):
    return frame_from_array(mosaic, cfa=cfa, black_level=0, white_level=2**24 - 1)


@pytest.mark.parametrize(
    ("size", "short_side", "max_long_side", "expected"),
    [
        ((1333, 2000), 1024, 2048, (1024, 1536)),
        ((6080, 4012), 800, 1333, (1212, 800)),
        ((1080, 1920), 800, 1333, (750, 1333)),
        ((4, 5), 2, None, (2, 3)),
        ((1, 5000), 800, 1333, (1, 1333)),
    ],
)
def test_fitted_size_rounds_half_up(size, short_side, max_long_side, expected):
    assert fitted_size(size, short_side, max_long_side) == expected


@given(height=st.integers(1, 40), width=st.integers(1, 40))
def test_nearest_takes_the_floored_source_index(height, width):
    frame = bayer()
    resized = resize_frame(frame, (height, width))
    assert (resized.size, resized.planes.dtype) == (frame.size, np.uint32)
    for row, column in np.ndindex(height, width):
        assert resized.planes[2, row, column] == frame.planes[2, row * 12 // height, column * 18 // width]


def test_at_a_third_bilinear_takes_the_centre_and_area_the_mean():
    frame = bayer()
    assert np.array_equal(resize_frame(frame, (4, 6), "bilinear").planes, frame.planes[:, 1::3, 1::3])
    means = frame.planes.reshape(4, 4, 3, 6, 3).mean((2, 4))
    assert resize_frame(frame, (4, 6), "area").planes == pytest.approx(means, rel=1e-6)


def test_pictures_stay_eight_bit():
    picture = frame_from_array(np.tile(np.array([[10, 20, 30], [13, 22, 31]], np.uint8), (6, 4, 1)))
    planes = resize_frame(picture, (3, 4), "bilinear").planes
    assert (planes.dtype, planes[:, 0, 0].tolist()) == (np.uint8, [12, 21, 21, 30])


@given(cfa=st.sampled_from(BAYER_ORDERS), top=st.integers(0, 14), left=st.integers(0, 20))
def test_a_crop_at_any_offset_is_the_mosaics_window(cfa, top, left):
    window = crop_frame(bayer(cfa=cfa), top, left, 10, 16)
    letters = np.tile(np.reshape(list(cfa), (2, 2)), (12, 18))
    for plane, colour, (row, column) in zip(window.planes, "RGGB", photosites(window.cfa), strict=True):
        assert np.array_equal(plane, MOSAIC[top + row : top + 10 : 2, left + column : left + 16 : 2])
        assert letters[top + row, left + column] == colour


def test_crops_of_full_size_and_resized_planes():
    full = demosaic(bayer())
    assert np.array_equal(centre_crop(full, (21, 31)).planes, full.planes[:, 1:22, 2:33])
    small = resize_frame(full, (8, 12))
    assert np.array_equal(crop_frame(small, 3, 6, 21, 12).planes, small.planes[:, 1:, 2:6])
    with pytest.raises(RawDetError, match="not inside a 36×24 frame"):
        centre_crop(full, (26, 36))


@pytest.mark.parametrize("cfa", BAYER_ORDERS)
def test_flipping_commutes_with_demosaicing(cfa):
    frame = bayer(MOSAIC >> 10, cfa)
    assert np.array_equal(demosaic(flip_frame(frame)).planes, demosaic(frame).planes[..., ::-1])
