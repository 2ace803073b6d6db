import subprocess
import sys
from datetime import timedelta

import pytest
from support import training
from support.training import arguments, free_port, start_two

from rawdet_hf.training.devices import launched
from rawdet_hf.training.options import TrainOptions


def test_processes_wait_for_each_other_as_long_as_a_large_download_takes(tmp_path, monkeypatch):
    from torch import distributed

    ranks = {"LOCAL_RANK": 0, "RANK": 0, "WORLD_SIZE": 1, "LOCAL_WORLD_SIZE": 1, "OMP_NUM_THREADS": 1}
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    for name, value in (ranks | place).items():
        monkeypatch.setenv(name, str(value))
    with launched(TrainOptions("demo", data="data", out=tmp_path, device="cpu")) as accelerator:
        pass
    try:
        timeout = distributed.group.WORLD._get_backend(accelerator.device).options._timeout
    finally:
        distributed.destroy_process_group()
    assert timeout > timedelta(seconds=150e9 / 1e6)  # ImageNet at 1 MB/s


@pytest.mark.slow
def test_machines_that_do_not_share_the_checkpoint_are_told_so(scenes, tmp_path):
    words = [arguments(scenes.data, tmp_path / name, "--checkpoint-every", 1) for name in ("first", "second")]
    subprocess.run([sys.executable, training.__file__, "die-at-2", *words[0]])
    options = {"machines": 2, "port": free_port(), "stderr": subprocess.PIPE, "text": True}
    launchers = [start_two(training.__file__, "show", *words[n], machine=n, **options) for n in range(2)]
    assert all("on a disk that all share" in launcher.communicate(timeout=300)[1] for launcher in launchers)
