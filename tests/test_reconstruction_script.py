import json

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

from rawdet_hf.frontends.auto.network import Network
from rawdet_hf.sensor.demosaic import interpolate
from scripts.reconstruction.__main__ import main, new_network


def test_it_writes_weights_that_fit_from_free_photos_alone(tmp_path):
    (tmp_path / "images").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)).save(tmp_path / "images/a.png")
    kinds = {"a.png": "by", "absent.png": "by-nc", "also absent.png": "by-sa"}
    licences = [{"id": kind, "url": f"http://creativecommons.org/licenses/{kind}/2.0/"} for kind in kinds.values()]
    images = [{"file_name": name, "license": kind, "flickr_url": name} for name, kind in kinds.items()]
    (tmp_path / "train.json").write_text(json.dumps({"licenses": licences, "images": images}))
    out = tmp_path / "weights.safetensors"
    main([str(tmp_path / "train.json"), f"--out={out}", "--pixel-steps=25", "--map-steps=0", "--generated=1"])
    (network := Network()).load_state_dict(load_file(out))
    assert network.synthesis.weight.any() and network.synthesis.weight.isfinite().all()
    with safe_open(out, "pt") as file:
        assert file.metadata()["photos"] == "a.png http://creativecommons.org/licenses/by/2.0/"


def test_it_starts_from_bilinear_demosaicing():
    planes, expected = torch.rand(1, 4, 6, 8), torch.zeros(1, 3, 12, 16)
    interpolate(planes, "RGGB", *expected.unbind(1))
    torch.testing.assert_close(new_network().demosaic(planes)[:, [0, 1, 3], 2:-2, 2:-2], expected[..., 2:-2, 2:-2])
