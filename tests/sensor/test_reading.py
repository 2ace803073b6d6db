import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, strategies as st
from imagecodecs import png_encode
from PIL import Image, ImageOps

from rawdet_hf.sensor.dng import write_dng
from rawdet_hf.sensor.formats.layout import MAX_FILE_BYTES
from rawdet_hf.sensor.reading import frame_from_array, read_frame, read_picture, read_raw
from rawdet_hf.utils.errors import RawDetError

TEN_BITS = {"cfa": "RGGB", "black_level": 0, "white_level": 1023}
RNG = np.random.default_rng(0)
MOSAIC = RNG.integers(0, 1024, (24, 32)).astype(np.uint16)
PLANES = np.stack([MOSAIC[::2, ::2], MOSAIC[::2, 1::2], MOSAIC[1::2, ::2], MOSAIC[1::2, 1::2]])
PICTURE = RNG.integers(0, 256, (24, 32, 3)).astype(np.uint8)
WRITERS = {
    "a.PNG": lambda path, array: path.write_bytes(png_encode(array)),
    "a.tiff": lambda path, array: tifffile.imwrite(path, array, byteorder=">", compression="zlib"),
    "a.npy": np.save,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_mosaic_files_keep_their_counts_whatever_their_depth(tmp_path, name, dtype):
    WRITERS[name](tmp_path / name, MOSAIC.astype(dtype))
    frame = read_raw(tmp_path / name, **TEN_BITS)
    assert np.array_equal(frame.planes, PLANES.astype(dtype))
    assert (frame.size, frame.white_level, frame.planes.flags.writeable) == ((24, 32), 1023, True)


@pytest.mark.parametrize("name", WRITERS)
def test_sixteen_bit_colour_is_not_cut_and_eight_bit_colour_is_a_picture(tmp_path, name):
    deep = PICTURE.astype(np.uint16) * 200 + 1
    WRITERS[name](tmp_path / name, deep)
    frame = read_raw(tmp_path / name, white_level=65535)
    assert np.array_equal(frame.planes, deep.transpose(2, 0, 1)[[0, 1, 1, 2]])
    assert not (frame.is_mosaic or frame.is_srgb)

    WRITERS[name](tmp_path / name, PICTURE)
    assert read_raw(tmp_path / name).is_srgb


@given(depth=st.integers(1, 3), height=st.integers(2, 9), width=st.integers(2, 9))
def test_dumps_are_little_endian(tmp_path_factory, depth, height, width):
    mosaic = np.random.default_rng(depth).integers(0, 256**depth, (height, width))
    path = tmp_path_factory.mktemp("dump") / "a.raw"
    path.write_bytes(b"".join(int(count).to_bytes(depth, "little") for count in mosaic.flat))
    frame = read_raw(path, shape=(height, width), cfa="gbrg", black_level=0, white_level=256**depth - 1)
    assert np.array_equal(frame.planes[0], mosaic[1::2, : width // 2 * 2 : 2])
    assert np.array_equal(frame.planes[1], mosaic[1::2, 1::2])


def test_two_real_dumps_of_one_rose_agree(outside_data):
    layout = {"shape": (512, 768), "black_level": 600, "white_level": 15520}
    folder = outside_data / "raw/headerless"
    rggb, grbg = (read_raw(folder / f"rose_768x512_{cfa}.raw", cfa=cfa, **layout).planes for cfa in ("rggb", "grbg"))
    assert rggb.mean((1, 2)) == pytest.approx(grbg.mean((1, 2)), rel=0.01)


@pytest.mark.parametrize(
    ("array", "cfa"),
    [
        (MOSAIC.astype(np.int64), "RGGB"),
        (MOSAIC.astype(">f8")[None], "RGGB"),
        (PLANES, None),
        (PLANES.transpose(1, 2, 0), "RGGB"),
        (PLANES[::-1], "BGGR"),
        (PLANES[[0, 1, 3, 2]].astype(np.float32), "RGBG"),
    ],
)
def test_array_forms_give_the_same_planes(array, cfa):
    frame = frame_from_array(array, cfa=cfa, white_level=1023)
    assert np.array_equal(frame.planes, PLANES)
    assert frame.size == (24, 32)
    assert not np.shares_memory(frame.planes, array)


def test_three_float_planes_are_linear_from_0_to_255():
    frame = frame_from_array(PICTURE.transpose(2, 0, 1) * 0.5)
    assert (frame.white_level, frame.size, frame.is_srgb, frame.planes.dtype) == (255, (24, 32), False, np.float32)


def test_published_takes_zurichs_blue_from_a_green():
    frame = frame_from_array(MOSAIC, cfa="RGBG", white_level=1023, protocol="published")
    assert np.array_equal(frame.planes, PLANES[[0, 1, 3, 2]])


def test_a_tiffs_orientation_turns_its_filter_too(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", MOSAIC, extratags=[(274, "H", 1, 8)])
    frame = read_raw(tmp_path / "a.tif", **TEN_BITS)
    assert frame.cfa == "GBRG"
    assert np.array_equal(frame.planes[0], np.rot90(PLANES[0]))


@pytest.mark.parametrize(
    ("array", "layout", "message"),
    [
        (MOSAIC, {}, "give `cfa`"),
        (MOSAIC, {"cfa": "RGGB"}, "give `white_level`"),
        (MOSAIC + 64, {"cfa": "RGGB", "white_level": 1023}, "give `black_level`"),
        (MOSAIC.byteswap(), TEN_BITS, "far above the white level"),
        (MOSAIC, TEN_BITS | {"cfa": "RGBG"}, "no Bayer filter"),
        (MOSAIC, TEN_BITS | {"cfa": "RGB"}, "unknown filter order"),
        (MOSAIC, TEN_BITS | {"black_level": 1023}, "black < white"),
        (MOSAIC, TEN_BITS | {"black_level": (1, 2)}, "give one, or four"),
        (MOSAIC, TEN_BITS | {"protocol": "publish"}, "did you mean 'published'"),
        (PLANES[[0, 1, 3, 1]], {"white_level": 1023}, "cfa='RGBG'"),
        (PICTURE / 255, {}, "give `white_level`"),
        (PICTURE * 64.0, {}, "give `white_level`"),
        (MOSAIC * np.nan, TEN_BITS, "NaN"),
        (MOSAIC > 0, TEN_BITS, "bool"),
        (np.zeros((5, 8, 8)), TEN_BITS, "its shape"),
        (np.zeros((0, 8)), TEN_BITS, "its shape"),
        (np.array([{}]), TEN_BITS, "not a whole array of numbers"),
    ],
)
def test_what_cannot_be_known_is_asked_for(tmp_path, array, layout, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(RawDetError, match=rf"a\.npy: .*{message}"):
        read_raw(tmp_path / "a.npy", **layout)


def test_a_shape_typed_as_width_and_height_is_refused(tmp_path):
    rows, columns = np.indices((96, 170))
    (500 + 400 * np.sin(columns / 7) * np.cos(rows / 40)).astype("<u2").tofile(tmp_path / "a.raw")
    assert read_raw(tmp_path / "a.raw", shape=(96, 170), **TEN_BITS).size == (96, 170)
    with pytest.raises(RawDetError, match=r"shape=\(96, 170\)"):
        read_raw(tmp_path / "a.raw", shape=(170, 96), **TEN_BITS)


def test_an_opaque_alpha_channel_is_not_a_plane(tmp_path):
    (tmp_path / "a.png").write_bytes(png_encode(np.dstack([PICTURE, np.full((24, 32), 65535, np.uint16)])))
    assert np.array_equal(read_raw(tmp_path / "a.png", **TEN_BITS).planes[3], PICTURE[..., 2])


def test_a_dump_of_another_size_is_refused(tmp_path):
    MOSAIC.tofile(tmp_path / "a.raw")
    with pytest.raises(RawDetError, match="1,536 bytes are not 24×30"):
        read_raw(tmp_path / "a.raw", shape=(24, 30), **TEN_BITS)


@pytest.mark.parametrize("name", WRITERS)
@given(data=st.data())
def test_damaged_files_raise_nothing_but_our_error(tmp_path_factory, name, data):
    path = tmp_path_factory.mktemp("damaged") / name
    WRITERS[name](path, MOSAIC)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, 200))] = data.draw(st.integers(0, 255))
    path.write_bytes(content[: data.draw(st.integers(0, len(content) // 2))])
    with pytest.raises(RawDetError, match=name):
        read_raw(path, **TEN_BITS)


def test_missing_and_oversized_files_are_refused_before_reading(tmp_path):
    with pytest.raises(RawDetError, match=r"gone\.nef: No such file"):
        read_raw(tmp_path / "gone.nef")

    with (tmp_path / "sparse.nef").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(RawDetError, match="limit of 4 GiB"):
        read_raw(tmp_path / "sparse.nef")

    png = bytearray(png_encode(MOSAIC))
    png[16:24] = struct.pack(">II", 20_000, 20_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "claim.png").write_bytes(png)
    for read in (read_raw, read_picture):
        with pytest.raises(RawDetError, match="limit of 250 megapixels"):
            read(tmp_path / "claim.png")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_pictures_are_upright(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(PICTURE).save(path, exif=exif)
    with Image.open(path) as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored)).transpose(2, 0, 1)[[0, 1, 1, 2]]
    for frame in (read_picture(path), read_picture(path.read_bytes()), read_frame(path)):
        assert np.array_equal(frame.planes, expected)
        assert (frame.is_srgb, frame.size) == (True, (32, 24) if orientation > 4 else (24, 32))


def test_a_deep_mosaic_is_not_read_as_a_picture():
    with pytest.raises(RawDetError, match="not an sRGB picture"):
        read_picture(png_encode(MOSAIC))


def test_in_a_mixed_folder_the_layout_reaches_only_files_without_their_own(tmp_path):
    write_dng(tmp_path / "a.ARW", MOSAIC, white_level=16383)
    write_dng(tmp_path / "b.tif", MOSAIC, white_level=4095)
    Image.fromarray(PICTURE).save(tmp_path / "c.png")
    Image.fromarray(MOSAIC).save(tmp_path / "d.png")
    assert [read_frame(path, **TEN_BITS).white_level for path in sorted(tmp_path.iterdir())] == [16383, 4095, 255, 1023]
