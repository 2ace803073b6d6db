"""Long work survives, and says what it left out."""

import json
import shutil

import pytest
from support.training import ON_A_CPU

from rawdet_hf.cli.main import main
from rawdet_hf.inference.predictor import Predictor


@pytest.fixture
def shoot(scenes, tmp_path):
    (tmp_path / "shoot").mkdir()
    for number, file in enumerate(sorted(scenes.download.rglob("*.[Nn][Ee][Ff]"))[:4]):
        shutil.copy(file, tmp_path / f"shoot/{number}.NEF")
    return tmp_path / "shoot"


@pytest.fixture
def predictions(monkeypatch):
    """One entry for each frame. Ctrl-C comes in place of the fourth."""
    made, predict = [], Predictor.__call__

    def counting(*arguments):
        made.append(None)
        if len(made) == 4:
            raise KeyboardInterrupt
        return predict(*arguments)

    monkeypatch.setattr(Predictor, "__call__", counting)
    return made


def detect(shoot, model, *flags, name="boxes.json"):
    main(
        [
            *map(
                str,
                [
                    "detect",
                    shoot,
                    "--model",
                    model,
                    "--threshold=0",
                    "--json",
                    shoot.with_name(name),
                    *ON_A_CPU,
                    *flags,
                ],
            )
        ]
    )
    return json.loads(shoot.with_name(name).read_bytes())


@pytest.mark.parametrize(("change", "again"), [(None, 1), ("file", 2), ("drawing", 2), ("bits", 4)])
def test_detect_keeps_what_is_done_and_goes_on_while_that_still_holds(shoot, tiny_run, predictions, change, again):
    flags = ["--draw", shoot / "drawn"]
    with pytest.raises(SystemExit, match="130"):
        detect(shoot, tiny_run, *flags)
    assert len(json.loads(shoot.with_name("boxes.json").read_bytes())) == 3
    if change == "file":
        shutil.copy(max(shoot.glob("*.NEF")), min(shoot.glob("*.NEF")))
    if change == "drawing":
        min(shoot.glob("drawn/*.jpg")).unlink()
    flags += ["--bits=2"] * (change == "bits")
    resumed = detect(shoot, tiny_run, *flags)
    assert len(predictions) == 4 + again and resumed == detect(shoot, tiny_run, *flags, name="unbroken.json")
    assert len(list(shoot.glob("drawn/*"))) == 4 and not list(shoot.parent.rglob(".*"))


def test_annotate_goes_on_too(shoot, stock_detr, predictions, tmp_path):
    words = ["annotate", str(shoot), f"--model={stock_detr}", "--threshold=0", "--short-side=64", *ON_A_CPU, "--out"]
    with pytest.raises(SystemExit, match="130"):
        main([*words, str(tmp_path / "a.json")])
    main([*words, str(tmp_path / "a.json")])
    assert len(predictions) == 5
    main([*words, str(tmp_path / "b.json")])
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


def test_the_longest_names_are_drawn(shoot, tiny_run, tmp_path):
    for file, name in zip(sorted(shoot.iterdir()), ("a" * 240, "é" * 125 + "1", "é" * 125 + "2"), strict=False):
        file.rename(shoot / f"{name}.NEF")
    assert len(detect(shoot, tiny_run, "--draw", tmp_path / "drawn")) == len(list((tmp_path / "drawn").iterdir())) == 4


def test_linked_folders_are_followed_and_other_files_are_counted(shoot, tiny_run, tmp_path, capsys):
    (tmp_path / "all").mkdir()
    (tmp_path / "all/link").symlink_to(shoot)
    for name in ("a.X3F", "b.x3f", "notes.txt"):
        (shoot / name).touch()
    assert len(detect(tmp_path / "all", tiny_run)) == 4
    assert "Passed over 3 files of another kind: 2 .x3f, 1 .txt" in capsys.readouterr().err


@pytest.mark.parametrize("tiles", [[], ["--tile-size=256"]])
def test_a_frame_that_reaches_the_cap_is_reported_and_the_cap_is_a_flag(shoot, tiny_run, capsys, tiles):
    capped = detect(shoot, tiny_run, *tiles)[0]
    assert (
        capped["reached_max_detections"]
        and "3 more frames reached the limit of 100 boxes; --max-detections" in capsys.readouterr().err
    )
    free = detect(shoot, tiny_run, "--max-detections=5000", *tiles)[0]
    assert "reached_max_detections" not in free and len(free["detections"]) > len(capped["detections"])
    assert "limit" not in capsys.readouterr().err


def test_a_part_never_replaces_an_earlier_result(shoot, tiny_run, predictions):
    shoot.with_name("boxes.json").write_text(earlier := '[{"file": "a.NEF", "detections": []}]')
    with pytest.raises(SystemExit, match="130"):
        detect(shoot, tiny_run)
    assert shoot.with_name("boxes.json").read_text() == earlier
    assert len(detect(shoot, tiny_run)) == 4 and len(predictions) == 5
