import json
import subprocess
import sys

import pytest

from rawdet_hf.cli.main import main


def test_the_demo_goes_the_whole_way_and_can_be_run_again(tmp_path):
    for _ in range(2):
        main(["demo", "--out", str(tmp_path), "--scenes", "12", "--steps", "1"])
    assert json.loads((tmp_path / "model/metrics.json").read_text())["settings"]["bits"] == 4
    assert (
        len(list((tmp_path / "drawn").rglob("*.jpg")))
        == len(json.loads((tmp_path / "detections.json").read_text()))
        > 0
    )


def test_the_demo_leaves_other_folders_alone(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(SystemExit, match="not empty"):
        main(["demo", "--out", str(tmp_path)])


@pytest.mark.slow
def test_the_demo_learns(tmp_path):
    main(["demo", "--out", str(tmp_path)])
    assert json.loads((tmp_path / "model/metrics.json").read_text())["AP50"] >= 0.6


def test_help_imports_nothing_heavy():
    script = "import sys, rawdet_hf.cli.main as cli\ntry: cli.main([])\nfinally: print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "demo" in words and not {"torch", "transformers", "datasets", "matplotlib"} & set(words)


def test_transformers_may_be_imported_before_or_after_us():
    check = "; assert 'raw-object-detection' in transformers.pipelines.get_supported_tasks()"
    for imports in ("import rawdet_hf, transformers", "import transformers, rawdet_hf"):
        assert subprocess.run([sys.executable, "-c", imports + check]).returncode == 0
