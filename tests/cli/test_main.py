import subprocess
import sys
from importlib.metadata import version

import pytest

HEAVY = {"torch", "transformers", "timm", "accelerate"}


def run(*words):
    """Its exit status, what it printed, and the packages that it imported."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rawdet_hf", *words], capture_output=True, text=True
    )
    lines = (done.stdout + done.stderr).splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}
    return done.returncode, [line for line in lines if not line.startswith("import time:")], imported


def test_the_version_is_the_packages():
    assert run("--version")[:2] == (0, [f"rawdet {version('rawdet-hf')}"])


@pytest.mark.parametrize(
    "command",
    [
        "detect {data} --model {run} --bits 99",
        "detect {data} --model {data}",
        "detect {data} --model {run} --cfa XYZ",
        "evaluate {run} --data {data} --sensors canon",
        "evaluate {run} --data {data} --device gpu",
        "evaluate {run} --data {data} --tile-size 100 --tile-overlap 90",
        "train demo --data {data} --out {out} --detector retina",
        "train demo --data {data} --out {out} --report-to tensorbord",
        "train demo --data {out} --out {out}",
        "pretrain r18 --data {data} --out {out}",
        "sweep {run} --data {data} --curve gama",
        "export {run} --out {out}.onnx --size 100 100",
        "import {out}.pth --out {out} --recipe nothing",
        "prepare rawdet7 {data} --out {out} --configs log-9bit",
        "simulate {data} --out {out} --sensors canon",
        "annotate {data} --threshold 2",
        "describe --model m --data {data} --out {out} --endpoint nowhere",
    ],
)
def test_a_bad_value_is_refused_before_anything_heavy_is_imported(command, scenes, tiny_run, tmp_path):
    status, lines, imported = run(*command.format(data=scenes.data, run=tiny_run, out=tmp_path / "out").split())
    assert status == 1 and len(lines) == 1 and lines[0].startswith("rawdet: ")
    assert not imported & HEAVY and not any(tmp_path.iterdir())


def test_compare_imports_nothing_heavy(tiny_run, tmp_path):
    status, lines, imported = run("compare", str(tiny_run), "--out", str(tmp_path / "page.html"))
    assert status == 0 and "AP50" in lines[0] and not imported & HEAVY
