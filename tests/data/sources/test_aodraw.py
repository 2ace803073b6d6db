import shutil

import numpy as np
import pytest
import torch
from scipy.ndimage import convolve
from support.downloads import coco, new_file, prepared, split_quads, write_camera_file, write_json, write_picture

from rawdet_hf import open_dataset
from rawdet_hf.sensor.dng import write_dng

CATEGORIES = ("person", "cans", "clock", "ignore")
BOXES = [("clock", [3, 6, 96, 96]), ("person", [0, 0, 95, 96]), ("cans", [0, 0, 99, 99]), ("ignore", [0, 0, 9, 9])]


def write_originals(root, size=(124, 180), boxes=BOXES, portrait=True):
    """A landscape and a portrait that is stored on its side, both with a border of 6 that their JPEGs lack."""
    mosaics, images = [], {}
    for number, orientation in enumerate((1, 8) if portrait else (1,)):
        path = root / f"images/{number:08d}.ARW"
        mosaics.append(write_camera_file(path, (size[0] + 12, size[1] + 12), number, orientation=orientation))
        write_picture(path.with_suffix(".JPG"), size, orientation)
        images[path.name] = (size if orientation == 1 else size[::-1], boxes, {"tag": ["low_light", "rain"]})
    for split in ("train", "test"):
        write_json(root / f"annotations/{split}_annotations.json", coco(images, CATEGORIES))
    return mosaics


def demosaiced_as_rggb(mosaic):
    masks = np.zeros((3, *mosaic.shape))
    masks[0, ::2, ::2] = masks[1, ::2, 1::2] = masks[1, 1::2, ::2] = masks[2, 1::2, 1::2] = 1
    square, cross = np.outer([1, 2, 1], [1, 2, 1]) / 4, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    kernels = zip(masks, (square, cross, square), strict=True)
    return np.stack([convolve(mosaic * mask, kernel, mode="mirror") for mask, kernel in kernels])


def shrunk(picture):
    cropped = torch.from_numpy(picture[:, 6:-6, 6:-6].copy())
    size = [side // 3 for side in cropped.shape[1:]]
    return torch.nn.functional.interpolate(cropped[None], size, mode="bilinear")[0].numpy()


@pytest.mark.parametrize("protocol", ["calibrated", "published"])
def test_down_sampling_and_the_authors_portrait_fault(tmp_path, protocol):
    landscape, portrait = write_originals(tmp_path / "in")
    frames = open_dataset(prepared("aodraw", tmp_path / "in", protocol=protocol), "test")
    if protocol == "published":
        upright = demosaiced_as_rggb(np.rot90(portrait))
    else:
        upright = np.rot90(demosaiced_as_rggb(portrait), axes=(1, 2))
    for position, expected in enumerate((demosaiced_as_rggb(landscape), upright)):
        frame = frames[position].frame
        assert frame.planes.dtype == np.uint16 and not frame.is_mosaic
        assert np.abs(frame.planes[[0, 1, 3]] - shrunk(expected)).max() < 0.6
        assert (frame.black_level[0], frame.white_level) == (0 if protocol == "published" else 512, 16383)


def test_labels(tmp_path):
    write_originals(tmp_path / "in")
    frames = open_dataset(prepared("aodraw", tmp_path / "in", configs=("raw", "srgb")), "test")
    labels = frames.labels[1]
    assert frames.info.class_names == ("person", "cans", "clock") and frames.info.is_demosaiced
    assert frames.info.area_ranges == ((3 * 128) ** 2, (3 * 320) ** 2)
    assert (labels.size, labels.tags, labels.boxes[0].tolist()) == ((180, 124), ("low_light", "rain"), [3, 6, 99, 102])
    assert (labels.classes.tolist(), labels.is_crowd.tolist()) == ([2, 0, 1, -1], [False, True, False, True])
    assert open_dataset(tmp_path / "out", "test", config="srgb")[1].frame.planes.shape == (4, 180, 124)

    published = open_dataset(prepared("aodraw", tmp_path / "in", protocol="published", overwrite=True), "test")
    assert (published.info.class_names, published.labels[0].classes.tolist()) == (("person", "clock"), [1, 0, -1])


@pytest.mark.parametrize("protocol", ["calibrated", "published"])
def test_a_portrait_that_no_file_marks_is_turned_left(tmp_path, protocol):
    _, portrait = write_originals(tmp_path / "in")
    expected = open_dataset(prepared("aodraw", tmp_path / "in", tmp_path / "a", protocol=protocol), "test")[1].frame
    write_dng(tmp_path / "in/images/00000001.ARW", portrait, white_level=16383, black_level=512)
    (tmp_path / "in/images/00000001.JPG").unlink()
    frame = open_dataset(prepared("aodraw", tmp_path / "in", protocol=protocol), "test")[1].frame
    np.testing.assert_array_equal(frame.planes, expected.planes)


@pytest.mark.parametrize("folder", ["images_downsampled_{}", "AODRaw_test/images_downsample_{}"])
@pytest.mark.parametrize("released_labels", [True, False])
def test_the_released_down_sampled_arrays(tmp_path, folder, released_labels):
    write_originals(tmp_path / "in", (120, 180), portrait=False)
    shutil.rmtree(tmp_path / "in/images")
    counts = np.random.default_rng(0).integers(16384, size=(3, 40, 60))
    np.save(new_file(tmp_path / "in" / folder.format("raw") / "00000000.npy"), np.float32(counts * 255 / 16383))
    write_picture(tmp_path / "in" / folder.format("srgb") / "00000000.JPG", (40, 60))
    if released_labels:
        document = coco({"00000000.JPG": ((120, 180), [("clock", [1, 2, 32, 32])])}, CATEGORIES)
        write_json(tmp_path / "in/annotations/test_annotations_downsample_scale3_bbox_min_size32.json", document)
    out = prepared("aodraw", tmp_path / "in", configs=("raw", "srgb"))
    sample = open_dataset(out, "test")[0]
    np.testing.assert_array_equal(sample.frame.planes, counts[[0, 1, 1, 2]])
    assert (sample.frame.black_level[0], sample.frame.white_level, sample.labels.size) == (512, 16383, (40, 60))
    for config in ("raw", "srgb"):
        frames = open_dataset(out, "test", config=config)
        assert frames.labels[0].boxes[0].tolist() == [1, 2, 33, 34] and frames.info.area_ranges == (128**2, 320**2)


def test_tiles_are_cut_from_frames_stored_once(tmp_path):
    (mosaic,) = write_originals(tmp_path / "in", (1300, 2300), [("clock", [2270, 1285, 20, 10])], portrait=False)
    folder = prepared("aodraw", tmp_path / "in", form="sliced", configs=("raw", "srgb"))
    tiles = open_dataset(folder, "test")
    assert (len(tiles), tiles.info.splits["test"], tiles.info.area_ranges) == (6, 1, (64**2, 160**2))
    assert len({labels.image_id for labels in tiles.labels}) == 6
    sample = tiles.subset([5])[0]
    np.testing.assert_array_equal(sample.frame.planes, split_quads(mosaic[6 + 20 : -6, 6 + 1020 : -6]))
    assert sample.frame.is_mosaic and sample.frame.size == (1280, 1280)
    assert sample.labels.boxes.tolist() == [[1250, 1265, 1270, 1275]]
    assert open_dataset(folder, "test", config="srgb")[5].frame.planes.shape == (4, 1280, 1280)
    assert len(open_dataset(folder, "train")) == 1
    (whole,) = open_dataset(folder, "test", whole_frames=True)
    np.testing.assert_array_equal(whole.frame.planes, split_quads(mosaic[6:-6, 6:-6]))
    assert whole.labels.boxes.tolist() == [[2270, 1285, 2290, 1295]]
    assert len(open_dataset(prepared("aodraw", tmp_path / "in", protocol="published", overwrite=True), "test")) == 1


def test_the_authors_slices(tmp_path):
    counts = np.random.default_rng(0).integers(16384, size=(4, 32, 32))
    np.save(new_file(tmp_path / "in/images_slice_raw/00000003__1280__980___0.npy"), np.float32(counts))
    document = coco({"00000003__1280__980___0.JPG": ((64, 64), [("clock", [1, 2, 3, 4])])}, CATEGORIES)
    write_json(tmp_path / "in/annotations/test_annotations_slice_1280_300.json", document)
    tiles = open_dataset(prepared("aodraw", tmp_path / "in", form="sliced"), "test")
    np.testing.assert_array_equal(tiles[0].frame.planes, counts[[0, 1, 3, 2]])
    assert tiles.info.is_sliced and not tiles.labels[0].is_crowd.any()
