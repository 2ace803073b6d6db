import json

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image, ImageDraw

from rawdet_hf.data.sources.demo import CAMERAS, FIGURES, HEIGHT, WIDTH, _draw_figure, draw_street, write_scenes
from rawdet_hf.sensor.reading import read_frame, read_picture
from rawdet_hf.utils.errors import RawDetError


def contents(folder, pattern="**/*.*"):
    return [path.read_bytes() for path in sorted(folder.glob(pattern))]


def test_each_sensors_raw_file_shows_its_picture(tmp_path):
    write_scenes(tmp_path, train=7, test=0)
    for number, camera in enumerate(CAMERAS, 1):
        stem, white = f"train/{camera.folder}/{camera.stem.format(number)}", 2**camera.bits - 1
        layout = {"shape": (HEIGHT, WIDTH), "cfa": "RGGB", "black_level": 0, "white_level": white}
        frame = read_frame(tmp_path / f"combined_raw/{stem}{camera.raw_suffix}", **layout)
        picture = read_picture(tmp_path / f"combined_sRGB/{stem}{camera.picture_suffix}")
        assert (frame.size, frame.white_level, frame.black_level[0]) == (picture.size, white, camera.black_level)
        assert np.corrcoef(frame.planes[0].ravel(), picture.planes[0, ::2, ::2].ravel() ** 2.6)[0, 1] > 0.9
    records = [json.loads(content) for content in contents(tmp_path, "**/*.json")]
    assert {box["class_name"] for record in records for box in record["annotations"]} == set(FIGURES)


def test_the_seed_fixes_the_scenes_and_test_scenes_are_unseen(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_scenes(tmp_path / name, train=2, test=2, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")
    assert len(set(contents(tmp_path / "a", "combined_sRGB/**/*.*"))) == 4


def test_a_folder_with_files_is_left_alone(tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    with pytest.raises(RawDetError, match="not empty"):
        write_scenes(tmp_path, train=1, test=1)
    assert contents(tmp_path) == [b"kept"]


@given(names=st.lists(st.sampled_from(list(FIGURES)), min_size=2, max_size=5), seed=st.integers(0, 1000))
def test_boxes_are_inside_the_picture_and_tight(names, seed):
    rng = np.random.default_rng(seed)
    _, objects = draw_street(names, rng)
    assert len(objects) >= 2
    for name, box in objects:
        alone = Image.new("RGB", (WIDTH, HEIGHT))
        _draw_figure(ImageDraw.Draw(alone), FIGURES[name], box, rng)
        assert alone.getbbox() == pytest.approx(box, abs=2)
