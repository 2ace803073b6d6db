"""Trainable ISPs by name."""

from rawdet_hf.frontends.isp.base import Isp
from rawdet_hf.frontends.isp.raod import Raod
from rawdet_hf.frontends.isp.raw_adapter import RawAdapter
from rawdet_hf.utils.errors import unknown_name

ISPS = {"raod": Raod, "raw-adapter": RawAdapter}


def build_isp(name: str) -> Isp:
    if name not in ISPS:
        raise unknown_name("ISP", name, ISPS)
    return ISPS[name]()
