import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def outside_data():
    """Real camera files, labels and photos, whose licences keep them out of the repository."""
    if not os.environ.get("RAWDET_TEST_DATA"):
        pytest.skip("RAWDET_TEST_DATA does not name a folder of real camera files")
    return Path(os.environ["RAWDET_TEST_DATA"])


def pytest_configure():
    if "PYTEST_XDIST_WORKER" in os.environ:  # the workers have the cores already
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("PyTorch finds no CUDA GPU")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A RAWDet-7 download of 12 + 7 generated scenes, and the dataset prepared from it."""
    from rawdet_hf.cli.main import main
    from rawdet_hf.data.sources.demo import write_scenes

    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root / "download", train=12, test=7)
    main(["prepare", "rawdet7", str(root / "download"), "--out", str(root / "data"), "--configs", "raw", "srgb"])
    return SimpleNamespace(download=root / "download", data=root / "data")


@pytest.fixture(scope="session")
def stock_detr(tmp_path_factory):
    """The folder of a tiny DETR with random weights and COCO-like labels."""
    from support.stock import save_detr

    return save_detr(tmp_path_factory.mktemp("detr"))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """An empty Hub on 127.0.0.1, which this process talks to in place of the real one."""
    from support.loopback_hub import LoopbackHub

    with LoopbackHub() as server:
        server.connect(monkeypatch, tmp_path / "hf-home")
        yield server


@pytest.fixture(scope="session")
def tiny_run(scenes, tmp_path_factory):
    """A finished run of a few steps. Copy it before you change it."""
    from support.training import arguments

    from rawdet_hf.cli.main import main

    run = tmp_path_factory.mktemp("tiny") / "run"
    main(
        arguments(
            scenes.data, run, "--curve", "gamma", "--holdout", 0.2, "--config", "neck_channels=16", "score_threshold=0"
        )
    )
    return run
