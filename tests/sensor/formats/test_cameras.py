import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rawpy
from PIL import Image, ImageOps

from rawdet_hf.sensor.bayer import BAYER_ORDERS, photosites
from rawdet_hf.sensor.dng import write_dng
from rawdet_hf.sensor.formats import layout as limits
from rawdet_hf.sensor.protocols import get_protocol
from rawdet_hf.sensor.reading import read_raw
from rawdet_hf.utils.errors import RawDetError

BLACKS = np.array([[100, 110], [120, 130]])
X_TRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"


def counts(shape, seed=0):
    return np.random.default_rng(seed).integers(200, 4000, shape).astype(np.uint16)


def turned(array, orientation):
    """By Pillow, so that the orientations are checked against another implementation."""
    picture = Image.fromarray(array.astype(np.int32))
    picture.getexif()[274] = orientation
    return np.asarray(ImageOps.exif_transpose(picture))


@pytest.mark.parametrize("cfa", BAYER_ORDERS)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_photosite_reaches_its_plane_upright(tmp_path, cfa, orientation):
    for margin, (height, width) in itertools.product((0, 4), ((40, 300), (41, 53))):
        visible = counts((height, width))
        area = (margin, margin, margin + height, margin + width)
        options = {"cfa": cfa, "orientation": orientation, "active_area": area}
        write_dng(tmp_path / "a.dng", np.pad(visible, margin), white_level=3900, black_level=BLACKS.ravel(), **options)
        frame = read_raw(tmp_path / "a.dng")

        def upright_map(quad, height=height, width=width):
            return turned(np.tile(quad, (height, width))[:height, :width], orientation)

        expected = turned(visible, orientation)
        colours, blacks = upright_map(np.reshape([ord(letter) for letter in cfa], (2, 2))), upright_map(BLACKS)
        assert frame.size == (expected.shape[0] // 2 * 2, expected.shape[1] // 2 * 2)
        for index, (row, column) in enumerate(photosites(frame.cfa)):
            assert chr(colours[row, column]) == "RGGB"[index]
            assert frame.black_level[index] == blacks[row, column]
            assert np.array_equal(frame.planes[index], expected[row : frame.size[0] : 2, column : frame.size[1] : 2])
        assert frame.white_level == 3900


@pytest.mark.parametrize("cfa", BAYER_ORDERS)
@pytest.mark.parametrize(("top", "left"), [(1, 0), (0, 3), (3, 5)])
def test_odd_margins_keep_the_colours(tmp_path, cfa, top, left):
    quad = np.reshape([{"R": 1000, "G": 2000, "B": 3000}[letter] for letter in cfa], (2, 2))
    mosaic = np.pad(np.tile(quad, (20, 30)), ((top, 2), (left, 2)))
    write_dng(tmp_path / "a.dng", mosaic, white_level=4095, cfa=cfa, active_area=(top, left, top + 40, left + 60))
    planes = read_raw(tmp_path / "a.dng").planes
    assert [np.unique(plane).tolist() for plane in planes] == [[1000], [2000], [2000], [3000]]


def test_published_reads_the_stored_array_as_rggb_from_zero(tmp_path):
    mosaic, path = counts((48, 68)), tmp_path / "a.NEF"
    write_dng(path, mosaic, white_level=3880, black_level=64, cfa="BGGR", orientation=6, active_area=(4, 4, 44, 64))
    frame = read_raw(path, protocol="published")
    assert (frame.size, frame.white_level, frame.black_level.max(), frame.protocol) == ((48, 68), 4095, 0, "published")
    assert np.array_equal(frame.planes[0], mosaic[::2, ::2])

    portrait = read_raw(path, protocol=get_protocol("published", "aodraw"), orientation=8)
    assert np.array_equal(portrait.planes[0], np.rot90(mosaic[4:44, 4:64])[::2, ::2])


def test_x_trans_comes_through_libraws_linear_output(tmp_path):
    tile = np.reshape([{"R": 1100, "G": 2100, "B": 600}[letter] for letter in X_TRANS], (6, 6))
    write_dng(
        tmp_path / "a.dng", np.tile(tile, (20, 30)), white_level=4100, black_level=100, cfa=X_TRANS, orientation=6
    )
    frame = read_raw(tmp_path / "a.dng")
    assert (frame.size, frame.is_mosaic) == ((180, 120), False)
    assert frame.planes[:, 90, 60] / frame.white_level == pytest.approx([0.25, 0.5, 0.5, 0.125], abs=1e-3)


def test_the_callers_levels_replace_the_files_unless_they_describe_a_dump(tmp_path):
    write_dng(tmp_path / "a.raw", counts((40, 60)), white_level=4095, black_level=64)
    frame = read_raw(tmp_path / "a.raw", white_level=4000)
    assert (frame.white_level, frame.black_level[0]) == (4000, 64)
    assert read_raw(tmp_path / "a.raw", shape=(8, 8), white_level=1023).white_level == 4095


@pytest.mark.parametrize("size", [786_432, 786_431, 786_430, 4_147_200])
def test_libraws_guess_from_the_size_is_never_taken(tmp_path, size):
    (tmp_path / "a.raw").write_bytes(np.random.default_rng(0).bytes(size))
    with pytest.raises(RawDetError, match=r"a\.raw: it has no camera header"):
        read_raw(tmp_path / "a.raw")


@pytest.mark.parametrize("missing", [2, 2000])
def test_a_file_cut_short_is_refused(tmp_path, missing):
    write_dng(tmp_path / "a.dng", counts((40, 60)), white_level=4095)
    (tmp_path / "a.dng").write_bytes((tmp_path / "a.dng").read_bytes()[:-missing])
    with pytest.raises(RawDetError, match="cut short"):
        read_raw(tmp_path / "a.dng")


def test_the_pixel_limit_applies(tmp_path, monkeypatch):
    write_dng(tmp_path / "a.dng", counts((40, 60)), white_level=4095)
    monkeypatch.setattr(limits, "MAX_PIXELS", 2000)
    with pytest.raises(RawDetError, match="60×40 is over the limit"):
        read_raw(tmp_path / "a.dng")


def test_threads_do_not_mix_their_frames(tmp_path):
    paths = [tmp_path / f"{seed}.dng" for seed in range(16)]
    for seed, path in enumerate(paths):
        write_dng(path, counts((200, 300), seed), white_level=4095)
    with ThreadPoolExecutor(8) as threads:
        for seed, frame in enumerate(threads.map(read_raw, paths)):
            assert np.array_equal(frame.planes[3], counts((200, 300), seed)[1::2, 1::2])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_reads_after_its_parent_used_openmp_and_without_torch(tmp_path):
    write_dng(tmp_path / "a.dng", counts((600, 600)), white_level=4095, cfa=X_TRANS)
    program = """
import os, signal, sys, rawpy, rawdet_hf
rawpy.imread(sys.argv[1]).postprocess()
if os.fork() == 0:
    signal.alarm(30)
    print(rawdet_hf.read_raw(sys.argv[1]).size, "torch" in sys.modules)
else:
    os.wait()
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "a.dng"], env=environment, capture_output=True)
    assert result.stdout.strip() == b"(600, 600) False"


@pytest.mark.parametrize(
    ("name", "cfa", "black", "white"),
    [
        ("sony_a7r3_18mp.ARW", "RGGB", 512, 16383),
        ("canon_30d_8mp.CR2", "RGGB", 128, 4095),
        ("nikon_d1.nef", "BGGR", 0, 4095),
        ("blackmagic_pocket.dng", "GBRG", 256, 51080),
        ("kodak_dc50_é.KDC", "GRBG", 0, 16383),
        ("canon_6d_linear.dng", None, 0, 65535),
    ],
)
def test_real_cameras_equal_libraws_own_linear_rendering(outside_data, name, cfa, black, white):
    path = outside_data / "raw" / name
    frame = read_raw(path)
    assert (frame.cfa if frame.is_mosaic else None, frame.black_level.max(), frame.white_level) == (cfa, black, white)

    linear = {"gamma": (1, 1), "no_auto_bright": True, "adjust_maximum_thr": 0, "user_wb": [1] * 4, "output_bps": 16}
    with rawpy.imread(str(path)) as raw:
        theirs = raw.postprocess(half_size=frame.is_mosaic, output_color=rawpy.ColorSpace.raw, **linear) / 65535
    blacks = frame.black_level[:, None, None]
    red, green1, green2, blue = ((frame.planes - blacks) / (white - blacks)).clip(0, 1)
    assert np.abs(np.dstack([red, (green1 + green2) / 2, blue]) - theirs).max() < 1e-3


def test_counts_above_white_are_kept(outside_data):
    assert read_raw(outside_data / "raw/sony_a7r3_18mp.ARW").planes.max() == 16628


def test_a_cmyg_filter_gives_blue_sky_over_a_lawn_without_blue(outside_data):
    planes = read_raw(outside_data / "raw/canon_g1_cmyg.CRW").planes[[0, 1, 3]]
    assert planes[:, :100, 1500:1700].mean((1, 2)).argmax() == 2
    assert planes[:, -200:, 800:1200].mean((1, 2)).argmin() == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("unreadable/sony_a330_truncated.arw", "cut short"),
        ("unreadable/jpeg_named_as.DNG", "a JPEG picture"),
        ("headerless/rose_768x512_rggb.raw", "no camera header"),
        ("headerless/rose_768x512_grbg.raw", "no camera header"),
        ("headerless/openisp_1920x1080_rggb10.RAW", "no camera header"),
    ],
)
def test_real_unreadable_files_are_refused_by_name(outside_data, name, cause):
    with pytest.raises(RawDetError, match=f"{name}: .*{cause}"):
        read_raw(outside_data / "raw" / name)


@pytest.mark.parametrize("share", [0.01, 0.97])
@pytest.mark.parametrize(
    "name", ["sony_a7r3_18mp.ARW", "canon_30d_8mp.CR2", "nikon_d1.nef", "blackmagic_pocket.dng", "canon_6d_linear.dng"]
)
def test_real_files_cut_short_are_refused(outside_data, tmp_path, name, share):
    content = (outside_data / "raw" / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(RawDetError, match="damaged"):
        read_raw(tmp_path / name)
