"""A camera's white balance and colour matrix, as its files state them."""

from collections.abc import Sequence

import numpy as np

RGB_TO_XYZ = ((0.4124564, 0.3575761, 0.1804375), (0.2126729, 0.7151522, 0.072175), (0.0193339, 0.119192, 0.9503041))
MAX_BALANCE = 16  # red and blue against green; no light that a camera balances for comes near
MAX_ENTRY = 8


def stated_balance(gains: Sequence[float]) -> np.ndarray | None:
    """Red, green and blue gains, with green at 1. LibRaw gives zeros or ones for a file that states none."""
    red, green, blue = gains[:3]
    if red == green == blue or not all(0 < green / MAX_BALANCE <= gain <= green * MAX_BALANCE for gain in (red, blue)):
        return None
    return np.array([red / green, 1, blue / green], np.float32)


def stated_matrix(embedded: np.ndarray, xyz_to_camera: np.ndarray) -> np.ndarray | None:
    """3×3, from balanced camera colours to linear sRGB: the file's own, or else that of LibRaw's table of cameras."""
    matrix = embedded[:3, :3] if embedded.any() else _to_srgb(xyz_to_camera[:3])
    # A DNG must have a matrix, so those who know none write the identity. No camera sees XYZ.
    is_placeholder = np.allclose(matrix, _to_srgb(np.eye(3)), atol=0.01)
    if (
        is_placeholder
        or np.linalg.det(np.nan_to_num(matrix)) < 0.1
        or not (np.allclose(matrix.sum(1), 1, atol=0.05) and abs(matrix).max() < MAX_ENTRY)
    ):
        return None
    return (matrix / matrix.sum(1, keepdims=True)).astype(np.float32)


def _to_srgb(xyz_to_camera: np.ndarray) -> np.ndarray:
    """White stays white. Zeros, where there is no such matrix."""
    to_camera = xyz_to_camera @ np.array(RGB_TO_XYZ)
    whites = to_camera.sum(1, keepdims=True)
    return np.linalg.pinv(to_camera / whites) if (whites > 0).all() and np.isfinite(whites).all() else np.zeros((3, 3))
