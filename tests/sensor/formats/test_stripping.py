from io import BytesIO

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from support.downloads import prepared, write_own

from rawdet_hf.sensor.reading import read_picture

SECRET = "Jane Roe"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def tagged(kind, orientation, size=(64, 48), **options):
    exif, file, text = Image.Exif(), BytesIO(), PngImagePlugin.PngInfo()
    exif.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Artist: SECRET})
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 8.0, 0.0), ExifTags.GPS.GPSMapDatum: SECRET}
    text.add_text("Author", SECRET)
    pixels = np.random.default_rng(0).integers(256, size=(*size[:: 1 if orientation > 4 else -1], 3), dtype=np.uint8)
    notes = {"comment": SECRET, "xmp": f"<x>{SECRET}</x>".encode(), "pnginfo": text}
    Image.fromarray(pixels).save(file, kind, exif=exif.tobytes(), icc_profile=PROFILE, **notes, **options)
    return file.getvalue()


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("jpeg", {}),
        ("jpeg", {"progressive": True, "restart_marker_blocks": 1}),
        ("jpeg", {"keep_rgb": True}),
        ("png", {}),
        ("webp", {}),
        ("tiff", {}),
    ],
)
def test_a_stored_picture_keeps_its_pixels_turn_and_profile_and_nothing_else(tmp_path, kind, options, orientation):
    from datasets import load_dataset

    source, original = write_own(tmp_path / "in", train=["a.dng"]), tagged(kind, orientation, **options)
    assert SECRET.encode() in original
    (source / f"a.{kind}").write_bytes(original + tagged("jpeg", 1))  # as a phone appends its preview
    folder = prepared("coco", source, configs=("srgb",))
    rows = load_dataset(str(folder), split="train", cache_dir=str(tmp_path / "cache")).with_format("arrow")
    stored = rows[:].to_pylist()[0]["image"]["bytes"]
    picture = Image.open(BytesIO(stored))
    assert SECRET.encode() not in stored and picture.info["icc_profile"] == PROFILE
    assert picture.getexif().keys() <= {ExifTags.Base.Orientation} and len(stored) < len(original) + 400 * (
        kind == "tiff"
    )
    np.testing.assert_array_equal(read_picture(stored).planes, read_picture(original).planes)
