import subprocess
import sys

import pytest
import torch

from benchmarks import mmdetection
from benchmarks.speed import __main__ as speed
from benchmarks.speed.timing import Job, Setting, measure


def test_the_gpu_benchmark_says_in_one_line_that_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["speed", "gpu"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=r"^PyTorch finds no CUDA GPU[^\n]*$"):
        speed.main()


def test_a_job_that_runs_out_of_memory_is_a_row_like_any_other():
    def too_large():
        raise torch.OutOfMemoryError

    job, setting = Job("train", True, [(8, 8)], 1, 1, 1), Setting("cpu", "fp32")
    failed, fine = (measure(job, lambda _, step=step: step, setting) for step in (too_large, lambda: None))
    assert min(failed, fine) is fine
    assert fine.beside(failed)[:3:2] == ("out of memory", "")


def test_a_failed_install_leaves_nothing_and_a_carried_folder_needs_no_pip(monkeypatch, tmp_path):
    monkeypatch.setenv("RAWDET_PEER_CACHE", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", lambda words: subprocess.CompletedProcess(words, 1))
    with pytest.raises(SystemExit, match="without a network, copy") as refusal:
        mmdetection.install()
    assert not any(tmp_path.iterdir())
    (folder := tmp_path / f"mmdetection-{sys.implementation.cache_tag}").mkdir()
    assert mmdetection.install() == folder and str(folder) in str(refusal.value)
