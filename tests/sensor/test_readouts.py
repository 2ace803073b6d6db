import numpy as np
import pytest
from hypothesis import given, strategies as st

from rawdet_hf import RawDetError, RawDetImageProcessor, RawFrame
from rawdet_hf.data.storage.rows import decode_row, frame_columns
from rawdet_hf.sensor.binning import binned
from rawdet_hf.sensor.readouts import READOUTS, Planes, read_out, reduced


def mosaic(height=100, width=150, low=0, high=16384, dtype=np.uint16):
    planes = np.random.default_rng(0).integers(low, high, (4, height, width)).astype(dtype)
    return RawFrame(planes, np.zeros(4), high - 1, (2 * height, 2 * width))


@given(st.integers(1, 150), st.integers(1, 40), st.data())
def test_a_binned_pixel_is_the_mean_of_the_area_that_it_covers(height, width, data):
    size = data.draw(st.integers(1, height)), data.draw(st.integers(1, width))
    planes = expected = mosaic(height, width).planes
    for axis, new in enumerate(size, 1):  # each line is cut into `new` equal parts, which are then shared out
        parts = np.moveaxis(expected, axis, -1).repeat(new, -1)
        expected = np.moveaxis(parts.reshape(*parts.shape[:-1], new, -1).mean(-1), -1, axis)
    np.testing.assert_allclose(binned(planes, size), expected, rtol=1e-5)


def test_a_wide_frame_is_binned_in_parts_that_join():
    planes = mosaic(80, 9000).planes
    np.testing.assert_allclose(binned(planes, (8, 900)), planes.reshape(4, 8, 10, 900, 10).mean((2, 4)), rtol=1e-5)


def test_binning_uses_the_photons_that_skipping_loses():
    frame = mosaic()
    deviations = {name: read_out(frame, (20, 30), name).planes.std() for name in ("bin", "skip")}
    assert deviations["skip"] / deviations["bin"] == pytest.approx(5, rel=0.06)


@pytest.mark.parametrize("readout", ["bin", "full", "skip"])
def test_a_small_frame_is_read_whole(readout):
    frame = read_out(mosaic(20, 30), (48, 72), readout)
    assert frame.is_whole and frame.distinct_size == (20, 30) and frame.input_size == (48, 72)


@pytest.mark.parametrize("readout", READOUTS)
def test_a_frame_that_was_read_out_stays_as_it_is(readout):
    once = read_out(mosaic(), (40, 60), readout)
    again = read_out(once, (40, 60), readout)
    assert np.array_equal(once.planes, again.planes) and again.input_size == (40, 60)


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(512, 515, "u2"), (0, 2**14, "u2"), (0, 2**16, "u2"), (0, 2**20, "u4")]
)
def test_stored_means_keep_the_precision_that_averaging_gained(low, high, dtype):
    frame = mosaic(low=low, high=high, dtype=dtype)
    stored = reduced(frame, (25, 37), "bin")
    row = frame_columns(stored) | {"height": 200, "width": 300, "sensor": None, "tags": []}
    decoded = decode_row(row)
    assert row["dtype"].startswith("uint") and np.array_equal(decoded.planes, stored.planes)
    assert abs(decoded.planes - binned(frame.planes, (25, 37))).max() <= 1 / 8
    assert (decoded.white_level, decoded.readout) == (frame.white_level, "bin")


def test_counts_that_were_floats_are_not_rounded():
    frame = RawFrame(mosaic().planes / np.float32(2**24), np.zeros(4), 1.0, (200, 300))
    assert np.array_equal(reduced(frame, (25, 37), "bin").planes, binned(frame.planes, (25, 37)))


@pytest.mark.parametrize(
    ("readout", "large", "small"), [("bin", 4, 1), ("skip", 4, 1), ("full", 25, 1), ("blend", 3, 3)]
)
def test_bits_count_the_codes_that_leave_the_sensor(readout, large, small):
    processor = RawDetImageProcessor(40, readout=readout)
    for frame, codes in ((mosaic(), large), (mosaic(20, 30), small)):
        assert processor.bits_sent(frame.size, Planes.of(frame), 2) == 2 * codes * 40 * 60
        assert processor.bits_sent(frame.size, Planes.of(frame), None) == 14 * codes * 40 * 60


def test_the_details_of_blending_imply_it_and_go_with_it(tmp_path):
    def of(processor):
        return processor.readout, processor.resample, processor.demosaic

    assert RawDetImageProcessor().readout == "bin" and RawDetImageProcessor(protocol="published").readout == "skip"
    assert of(RawDetImageProcessor(resample="nearest")) == ("skip", "nearest", False)
    blending = RawDetImageProcessor(readout="blend")
    assert of(blending) == ("blend", "bilinear", True) == of(blending.changed(short_side=64, readout=None))
    assert of(blending.changed(resample="area")) == ("blend", "area", True)
    blending.save_pretrained(tmp_path)
    assert of(RawDetImageProcessor.from_pretrained(tmp_path, readout="full")) == ("full", "nearest", False)
    with pytest.raises(RawDetError, match="belong to"):
        RawDetImageProcessor(readout="bin", demosaic=True)
    with pytest.raises(RawDetError, match="readout"):
        RawDetImageProcessor(readout="binned")
