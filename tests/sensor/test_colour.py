import numpy as np
import pytest
from support.downloads import write_camera_file

from rawdet_hf import read_raw
from rawdet_hf.sensor.colour import RGB_TO_XYZ, stated_balance, stated_matrix

TO_CAMERA = np.array([[0.6, 0.3, 0.1], [0.1, 0.8, 0.1], [0.05, 0.25, 0.7]])
XYZ_TO_CAMERA = TO_CAMERA / [[2], [1], [1.5]] @ np.linalg.inv(RGB_TO_XYZ)


def test_a_file_gives_the_colour_that_it_states(tmp_path):
    write_camera_file(tmp_path / "a.dng", white_balance=(2.2, 1, 1.4), xyz_to_camera=XYZ_TO_CAMERA)
    frame = read_raw(tmp_path / "a.dng")
    np.testing.assert_allclose(frame.white_balance, [2.2, 1, 1.4], rtol=1e-3)
    np.testing.assert_allclose(frame.colour_matrix @ TO_CAMERA, np.eye(3), atol=2e-3)


def test_a_camera_of_libraws_table_gets_the_same_matrix():
    np.testing.assert_allclose(stated_matrix(np.zeros((3, 4)), XYZ_TO_CAMERA) @ TO_CAMERA, np.eye(3), atol=1e-5)


def test_placeholders_state_nothing(tmp_path):
    write_camera_file(tmp_path / "a.dng")
    frame = read_raw(tmp_path / "a.dng")
    assert frame.white_balance is None and frame.colour_matrix is None
    for broken in (np.zeros((4, 3)), np.full((4, 3), np.nan), np.ones((4, 3))):
        assert stated_matrix(np.zeros((3, 4)), broken) is None


@pytest.mark.parametrize("gains", [(0, 1, 0), (1, 1, 1), (-1, 1, 1), (2, 0, 1), (np.nan, 1, 2), (900, 1, 2)])
def test_impossible_gains_are_none(gains):
    assert stated_balance(gains) is None


def test_real_cameras(outside_data):
    sony, old = (read_raw(outside_data / "raw" / name) for name in ("sony_a7r3_18mp.ARW", "canon_g1_cmyg.CRW"))
    np.testing.assert_allclose(sony.white_balance, [2528 / 1024, 1, 1564 / 1024])
    assert (np.diag(sony.colour_matrix) > 1.2).all() and old.colour_matrix is None
