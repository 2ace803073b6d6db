"""Writes saved_by_mmengine.pth with mmengine's own Runner: `python tests/tools/mmdet/save_with_mmengine.py PEER.py`.

PEER.py is the module that benchmarks/parity.py takes. The file is a RetinaNet as the RAWDet-7 code saves it, with
optimizer, schedule and log. To keep it small, each tensor repeats one number.
"""

import runpy
import sys
from collections import OrderedDict
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.utils.data import DataLoader

from rawdet_hf.tools.mmdet.authors_inputs import CLASS_NAMES, RAWDET7_SCALARS


class Frames(list):
    metainfo = None


def main():
    model = runpy.run_path(sys.argv[1])["build"]("retinanet", "r50", len(CLASS_NAMES))
    from mmengine import Config, ConfigDict
    from mmengine.runner import Runner

    number = torch.tensor(0.01)
    weights = OrderedDict((name, number.expand(value.shape)) for name, value in model.state_dict().items())
    scalars = dict.fromkeys(RAWDET7_SCALARS, 1.0) | {"gamma_day": 0.5, "gamma_night": 0.25}
    weights.update({name: torch.tensor(value) for name, value in scalars.items()})
    model.state_dict = lambda: weights
    frames = Frames([0])
    frames.metainfo = ConfigDict(classes=CLASS_NAMES, palette=[(0, 0, 0)])
    config = {
        "model": {"type": "RetinaNet", "test_cfg": {"score_thr": 0.1}},
        "train_cfg": {"is_raw": True, "quant": 6, "gamma_": True, "log": False, "n_gamma": 2},
        "test_pipeline": [{"type": "LoadImageFromFile"}, {"type": "Resize", "scale": (1000, 600)}],
    }
    with TemporaryDirectory() as folder:
        runner = Runner(
            model,
            folder,
            train_dataloader=DataLoader(frames),
            train_cfg={"by_epoch": True, "max_epochs": 1},
            optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1}},
            param_scheduler=[{"type": "MultiStepLR", "milestones": [8, 11]}],
            cfg=Config(config),
            log_level="ERROR",
        )
        runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
        runner.param_schedulers = runner.build_param_scheduler(runner.param_schedulers)
        runner.message_hub.update_scalar("train/loss", 1.5)
        runner.save_checkpoint(str(Path(__file__).parent), "saved_by_mmengine.pth")


if __name__ == "__main__":
    main()
