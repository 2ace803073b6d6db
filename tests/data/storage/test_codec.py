import numpy as np
from hypothesis import given, strategies as st

from rawdet_hf.data.storage.codec import decode_planes, encode_planes


@given(st.data(), st.sampled_from(["uint8", "uint16", "uint32", "float32"]), st.sampled_from([3, 4]))
def test_any_window_decodes_exactly(data, dtype, channels):
    height, width = data.draw(st.integers(1, 530)), data.draw(st.integers(1, 530))
    top_value = 2 ** data.draw(st.integers(0, 8 * np.dtype(dtype).itemsize))
    planes = np.random.default_rng(0).uniform(0, top_value, (channels, height, width)).astype(dtype)
    top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    bottom, right = data.draw(st.integers(top + 1, height)), data.draw(st.integers(left + 1, width))
    content, layout = encode_planes(planes)
    expected = planes[[0, 1, -2, -1]]

    whole = decode_planes(lambda start, stop: content[start:stop], layout)
    window = decode_planes(lambda start, stop: content[start:stop], layout, (top, left, bottom, right))
    assert whole.dtype == dtype and whole.flags.writeable and content[-1] != 0
    np.testing.assert_array_equal(whole, expected)
    np.testing.assert_array_equal(window, expected[:, top:bottom, left:right])


def test_a_window_reads_only_its_blocks():
    content, layout = encode_planes(np.random.default_rng(0).integers(4096, size=(4, 1024, 1024), dtype=np.uint16))
    lengths = []

    def read(start, stop):
        lengths.append(stop - start)
        return content[start:stop]

    decode_planes(read, layout, (300, 300, 600, 500))
    assert sum(lengths) == layout.block_sizes[5] + layout.block_sizes[9]
