"""Trainable ISPs, between the quantizer and the detector."""

from rawdet_hf.frontends.isp.raod import Raod
from rawdet_hf.frontends.isp.raw_adapter import RawAdapter

ISPS = {"raod": Raod, "raw-adapter": RawAdapter}
