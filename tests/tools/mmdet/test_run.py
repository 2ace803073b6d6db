import argparse
import json
import re
import sys
from pathlib import Path

import pytest
import timm
import torch
from hypothesis import given, strategies as st
from support.mmdet_record import mmdet_shapes
from transformers import AutoImageProcessor, AutoModel, AutoModelForObjectDetection

from rawdet_hf.cli.main import main
from rawdet_hf.tools.mmdet.authors_inputs import AODRAW_CLASSES, RAWDET7_SCALARS, class_names, find_inputs
from rawdet_hf.tools.mmdet.mmengine_file import MmengineFile, parse_config, read_checkpoint
from rawdet_hf.tools.mmdet.options import ImportOptions
from rawdet_hf.utils.errors import RawDetError

SAVED_BY_MMENGINE = Path(__file__).with_name("saved_by_mmengine.pth")


def constant_weights(detector, backbone):
    return {name: torch.tensor(0.01).expand(shape) for name, shape in mmdet_shapes(detector, backbone).items()}


def run_import(tmp_path, content, *flags):
    torch.save(content, tmp_path / "model.pth")
    main(["import", str(tmp_path / "model.pth"), "--out", str(tmp_path / "out"), *flags])
    return tmp_path / "out"


def options(**values):
    return ImportOptions(file=Path("model.pth"), out=Path("out"), **values)


def inputs_of(config=None, scalars=None, **flags):
    weights = {} if scalars is None else dict.fromkeys(RAWDET7_SCALARS, 1.0) | scalars
    checkpoint = MmengineFile({name: torch.tensor(value) for name, value in weights.items()}, config or {}, ())
    return find_inputs(checkpoint, options(**flags))


def aodraw_config(loader):
    steps = f"[dict(type='{loader}'), dict(scale=(2048, 1024), type='Resize')]"
    return f"dataset_type = 'AODRawDataset'\ntest_dataloader = dict(dataset=dict(pipeline={steps}))"


def test_a_file_that_mmengine_saved(tmp_path, capsys):
    main(["import", str(SAVED_BY_MMENGINE), "--out", str(tmp_path)])
    assert "retinanet on r50" in capsys.readouterr().out and "mmengine" not in sys.modules
    model, processor = (kind.from_pretrained(tmp_path) for kind in (AutoModelForObjectDetection, AutoImageProcessor))
    assert model.quantizer.gammas() == pytest.approx({"day": 0.5, "night": 0.25})
    assert (model.quantizer.settings.bits, model.config.score_threshold, model.config.id2label[2]) == (6, 0.1, "tram")
    assert (model.head.classes.weight == 0.01).all()
    assert model.config.protocol == processor.protocol == "published"
    assert (processor.short_side, processor.max_long_side, processor.resample) == (600, 1000, "nearest")


def test_a_sliced_aodraw_model_gets_its_unscaled_input(tmp_path):
    meta = {"cfg": aodraw_config("LoadImageFromRAWDemosaicing"), "dataset_meta": {"classes": list("abcdef")}}
    out = run_import(tmp_path, {"state_dict": constant_weights("gfl", "swin-t"), "meta": meta})
    model, processor = (kind.from_pretrained(out) for kind in (AutoModelForObjectDetection, AutoImageProcessor))
    assert model.quantizer.settings.gain * 255 == pytest.approx(1692, abs=1) and model.quantizer.settings.bits is None
    assert model.config.id2label[6] == "unused_6"
    assert (processor.demosaic, processor.max_long_side, processor.resample_gamma) == (True, 2048, 1 / 2.2)


@pytest.mark.parametrize(("dataset", "inherited"), [("AODRawDataset", ["aodraw"]), ("CocoDataset", None)])
def test_only_aodraws_models_inherit_its_terms(tmp_path, dataset, inherited):
    meta = {"cfg": aodraw_config("LoadImageFromFile").replace("AODRawDataset", dataset), "CLASSES": list("abcdefg")}
    out = run_import(tmp_path, {"state_dict": constant_weights("gfl", "r50"), "meta": meta})
    assert json.loads((out / "config.json").read_bytes())["provenance"].get("datasets") == inherited


def test_a_released_backbone(tmp_path):
    weights = {name: value for name, value in constant_weights("gfl", "convnext-t").items() if "backbone." in name}
    weights = {name: value for name, value in weights.items() if not name.startswith("backbone.norm") or "3" in name}
    content = {"state_dict": weights | {"head.fc.bias": torch.zeros(1000)}, "args": argparse.Namespace(rate=1)}
    backbone = AutoModel.from_pretrained(run_import(tmp_path, content)).backbone
    assert (backbone.norms[3].weight == 0.01).all() and (backbone.norms[0].weight == 1).all()
    assert (backbone.body.stages[3].blocks[2].gamma == 0.01).all()


def test_a_swin_backbone_under_microsofts_names(tmp_path):
    source = timm.create_model("swin_tiny_patch4_window7_224")
    weights = {"layers.0.blocks.1.attn_mask": torch.zeros(64, 49, 49)}
    for name, value in source.state_dict().items():
        name = re.sub(r"(\d)\.downsample", lambda found: f"{int(found[1]) - 1}.downsample", name)
        weights[name.replace("head.fc", "head")] = value
    backbone = AutoModel.from_pretrained(run_import(tmp_path, {"model": weights})).backbone
    torch.testing.assert_close(backbone.body.layers.state_dict(), source.layers.state_dict())


@pytest.mark.parametrize(
    ("changes", "config", "flags", "message"),
    [
        ({"bbox_head.extra.weight": torch.zeros(1)}, "", [], "1 left over"),
        ({"neck.lateral_convs.1.conv.bias": None}, "", [], "1 missing"),
        ({"bbox_head.gfl_reg.bias": torch.zeros(3)}, "", [], "1 of another shape"),
        ({"bbox_head.gfl_reg.bias": torch.tensor(torch.nan)}, "", [], "not finite"),
        ({"bbox_head.gfl_cls.weight": None}, "", [], "none of retinanet"),
        ({}, "model = dict(type='ATSS')", [], "ATSS"),
        ({}, "", ["--recipe", "aodraw/gfl-swin-t"], "holds gfl on r50"),
        ({}, "", ["--classes", "a", "b"], "7 classes and 2 names"),
        ({}, "", ["--classes", *"abcdefa"], "two classes are named 'a'"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, changes, config, flags, message):
    weights = {name: value for name, value in (constant_weights("gfl", "r50") | changes).items() if value is not None}
    meta = {"cfg": f"{config}\n{aodraw_config('LoadImageFromRAW')}", "dataset_meta": {"classes": list("abcdefg")}}
    with pytest.raises(SystemExit, match=rf"model\.pth.*{message}"):
        run_import(tmp_path, {"state_dict": weights, "meta": meta}, *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["model.pth"]


def test_a_used_folder_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match="not empty"):
        main(["import", str(SAVED_BY_MMENGINE), "--out", str(tmp_path)])


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", SAVED_BY_MMENGINE.read_bytes()[:9000]], ids=len)
def test_a_failed_download_is_named(tmp_path, content):
    (tmp_path / "model.pth").write_bytes(content)
    with pytest.raises(RawDetError, match="download it again"):
        read_checkpoint(tmp_path / "model.pth")


def test_nothing_in_the_file_runs(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "from-pickle"), "w")

    meta = {"hook": Touches(), "cfg": f"size = 3\nfile = open({str(tmp_path / 'from-config')!r}, 'w')"}
    torch.save({"state_dict": {"weight": torch.ones(1)}, "meta": meta}, tmp_path / "model.pth")
    assert read_checkpoint(tmp_path / "model.pth").config == {"size": 3, "file": None}
    assert [path.name for path in tmp_path.iterdir()] == ["model.pth"]


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text("ab'\"\n#"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("xy"), inner, max_size=3),
)


@given(_VALUES)
def test_config_literals_read_back(value):
    assert parse_config(f"model = dict(part={value!r})") == {"model": {"part": value}}


@pytest.mark.parametrize(
    ("flags", "scalars", "curve", "gammas"),
    [
        ({}, {}, "linear", ()),
        ({"log": True}, {}, "log", ()),
        ({"is_raw": False, "gamma_": True}, {}, "srgb", ()),
        ({"log": True, "gamma_": True, "n_gamma": 5}, {"gamma": 2.0}, "log-gamma", (2,)),
        ({"gamma_": True, "n_gamma": 5}, {"gamma_sony": 0.5, "gamma_raod": 0.25}, "gamma", (1, 1, 0.5, 1, 0.25)),
    ],
)
def test_rawdet7_curves(flags, scalars, curve, gammas):
    inputs = inputs_of({"train_cfg": {"is_raw": True, "quant": 8} | flags}, scalars)
    assert (inputs.settings.curve, inputs.gammas) == (curve, gammas)
    assert len(gammas) < 5 or inputs.settings.gamma_groups[2::2] == ("RAW_NOD_SONY", "RAOD")


def test_a_stripped_file_needs_a_recipe_and_keeps_its_gammas():
    with pytest.raises(RawDetError, match="`recipe`"):
        inputs_of()
    inputs = inputs_of(scalars={"gamma_night": 0.5}, recipe="rawdet7/paa-r50", bits=8)
    assert (inputs.settings.curve, inputs.settings.bits, inputs.gammas) == ("gamma", 8, (1, 0.5))
    for scalars, message in [({"gamma": 0.5}, "would drop"), ({"gamma_R": 0.5}, "outside the paper")]:
        with pytest.raises(RawDetError, match=message):
            inputs_of(scalars=scalars, recipe="rawdet7/paa-r50", curve="log")
    with pytest.raises(RawDetError, match="all-white"):
        inputs_of(scalars={"gamma": -0.1}, recipe="rawdet7/paa-r50")


def test_the_files_own_input_outranks_the_recipes():
    assert inputs_of(parse_config(aodraw_config("LoadImageFromFile")), recipe="aodraw/gfl-r50").settings.curve == "srgb"


def test_aodraw_labels_follow_the_code_that_trained_them():
    inputs = inputs_of(recipe="aodraw/gfl-r50")
    names = class_names(MmengineFile({}, {}, ()), options(), inputs, 62)
    assert (names[55], names[56], names[61]) == ("mirror", "bed", "ignore")
    with_cans = (*AODRAW_CLASSES[:56], "cans", *AODRAW_CLASSES[56:])
    names = class_names(MmengineFile({}, {}, with_cans), options(), inputs, 62)
    assert (names[56], names[61]) == ("cans", "airplane")
