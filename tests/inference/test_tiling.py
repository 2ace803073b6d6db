import json

import numpy as np
import pytest
import torch
from hypothesis import example, given, strategies as st
from scipy import ndimage
from support.detectors import small_detector
from transformers import pipeline

from rawdet_hf.cli.main import main
from rawdet_hf.data.collate import batch_frames
from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.inference.options import SizeOptions
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.inference.tiling import TiledPredictor
from rawdet_hf.models.base import RawDetector, RawDetectorConfig
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.ops.structures import Detections
from rawdet_hf.sensor.dng import write_dng
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.errors import RawDetError


class BlobDetector(RawDetector):
    """Finds each bright patch of 2×2 pixels or more, and no more than it sees of it."""

    def __init__(self, curve="linear"):
        super().__init__(RawDetectorConfig(num_labels=1, quantizer={"curve": curve, "bits": 8}))
        self.anchor, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def detect(self, images, image_sizes, targets, predict):
        self.seen += list(images)
        boxes = torch.zeros(len(images), 20, 4)
        for rows, image in zip(boxes, images, strict=True):
            for row, (y, x) in zip(rows, ndimage.find_objects(ndimage.label(image[1] > 1)[0]), strict=False):
                row[:] = torch.tensor([x.start, y.start, x.stop, y.stop])
        real = (boxes[..., 2:] - boxes[..., :2] >= 2).all(-1)
        return None, Detections(boxes, 0.9 * real, real.long() - 1)


def frame_with(*boxes, size=(400, 600)):
    planes = np.zeros((4, size[0] // 2, size[1] // 2), np.uint16)
    for left, top, right, bottom in np.array(boxes).reshape(-1, 4) // 2:
        planes[:, top:bottom, left:right] = 1000
    return RawFrame(planes, np.zeros(4), 1000, size)


def plain(model=None, batch_size=None):
    return Predictor(model or BlobDetector(), RawDetImageProcessor(short_side=64), "fp32", batch_size)


@given(st.integers(0, 293), st.integers(0, 193), st.integers(7, 200), st.integers(7, 150), st.integers(1, 5))
@example(0, 7, 16, 7, 1)  # thin, and so far off in the whole-frame pass
@example(4, 0, 7, 16, 1)
def test_an_object_anywhere_and_of_any_size_is_reported_once_and_whole(left, top, width, height, batch_size):
    box = 2 * np.array([left, top, min(left + width, 300), min(top + height, 200)])
    (found,) = TiledPredictor(plain(batch_size=batch_size), 128, 32)([frame_with(box)], 0.5)
    assert len(found.boxes) == 1
    np.testing.assert_allclose(found.boxes[0], box, atol=7)  # one pixel of the whole-frame pass


def test_tiles_find_what_the_whole_frame_loses_and_keep_neighbours_apart():
    boxes = [[120, 90, 126, 96], [128, 90, 134, 96], [0, 394, 6, 400], [60, 200, 420, 204]]  # the last crosses 4 seams
    frame, predictor = frame_with(*boxes), plain()
    assert len(predictor([predictor.fit(frame)], 0.5)[0].boxes) == 0
    assert sorted(TiledPredictor(predictor, 128, 32)([frame], 0.5)[0].boxes.tolist()) == sorted(boxes)
    assert TiledPredictor(predictor, 128, 32)([frame_with()], 0.5)[0].boxes.shape == (0, 4)


def test_a_dark_tile_of_a_bright_frame_stays_dark_under_auto():
    frame, model = frame_with([300, 0, 600, 400]), BlobDetector("auto")
    frame.planes[:, :, :150] = 10
    TiledPredictor(plain(model), 128, 32)([frame])
    tile, whole = model.seen[0], model.seen[-1]
    assert abs(tile[1, :16, :16].mean() - whole[1, :16, :16].mean()) < 0.02
    assert tile.max() < -0.5  # by its own statistics, it would be white: 2.6


@pytest.mark.parametrize("isp", ["raod", "raw-adapter"])
def test_an_isps_global_predictors_read_the_whole_frame(isp):
    model, seen = small_detector(f"retinanet:{isp}").eval(), []
    predictor = model.isp.global_convs if isp == "raod" else model.isp.denoising
    predictor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    whole = RawBatch(*list(batch_frames([frame_with([20, 0, 64, 50], size=(64, 96))], 32).values())[:4])
    tile = whole._replace(counts=whole.counts[..., :8, :8], image_sizes=torch.tensor([[8, 8]]))
    model.images(whole)
    model.images(tile._replace(overview=whole.counts[..., :32, :48]))
    torch.testing.assert_close(*seen, atol=1e-4, rtol=0)
    assert seen[0].std() > 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile_size": 8}, "`tile_size` cannot"),
        ({"tile_size": 100, "tile_overlap": 80}, "`tile_overlap` cannot"),
        ({"tile": 640}, "`tile` cannot"),
        ({"tile_size": 32}, "over the limit"),
    ],
)
def test_bad_tiles_are_named(options, message):
    with pytest.raises(RawDetError, match=message):
        TiledPredictor(plain(), *SizeOptions(**options).tiling).windows((4000, 6000))


def test_the_command_and_the_pipeline_agree_on_an_odd_sized_file(stock_detr, tmp_path):
    write_dng(tmp_path / "a.dng", np.random.default_rng(0).integers(0, 1024, (101, 151), np.uint16), white_level=1023)
    options = {"threshold": 0.0, "short_side": 32, "tile_size": 96}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    main(["detect", str(tmp_path / "a.dng"), "--model", str(stock_detr), "--json", str(tmp_path / "a.json"), *flags])
    found = json.loads((tmp_path / "a.json").read_text())[0]["detections"]
    detector = pipeline("raw-object-detection", str(stock_detr))
    piped = detector(str(tmp_path / "a.dng"), **options)
    assert [entry["score"] for entry in piped] == pytest.approx([entry["score"] for entry in found], abs=1e-4)
    assert found and piped != detector(str(tmp_path / "a.dng"), **options, tile=False)
