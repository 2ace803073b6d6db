import ctypes
import platform

import pytest
import torch

from rawdet_hf.models.layers.basic import conv3x3

M_PERTURB = -6  # from glibc's malloc.h


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it has glibc fill new memory with huge numbers")
@pytest.mark.parametrize("height", [1, 2, 5])
def test_a_strided_convolution_of_one_column_has_the_right_gradient_in_bf16(height):
    """The coarsest level of a frame that is 64 pixels wide."""
    conv = conv3x3(64, 64, stride=2)
    maps = torch.randn(4, 64, height, 1).contiguous(memory_format=torch.channels_last)
    (expected,) = torch.autograd.grad(torch.conv2d(maps, conv.weight, conv.bias, 2, 1).sum(), conv.weight)
    ctypes.CDLL(None).mallopt(M_PERTURB, 129)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            total = conv(maps).sum()
        (found,) = torch.autograd.grad(total, conv.weight)
    finally:
        ctypes.CDLL(None).mallopt(M_PERTURB, 0)
    torch.testing.assert_close(found, expected, rtol=0.05, atol=0.1)
