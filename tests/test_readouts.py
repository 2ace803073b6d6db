"""One readout, from files through datasets and runs to results."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import yaml
from datasets import load_dataset
from PIL import Image
from support.downloads import coco, frames_in, prepared, read_info, write_camera_file, write_json, write_picture
from support.training import arguments, launch_two, weights
from transformers import AutoConfig, AutoModel

import rawdet_hf
from rawdet_hf import RawDetError, open_dataset
from rawdet_hf.cli.main import main
from rawdet_hf.frontends.auto.network import Network
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.sensor.readouts import READOUTS

SIZE = 320, 480
FORMAT_1 = Path(__file__).parent / "models" / "format_1"
QUICK = {"device": "cpu", "precision": "fp32", "short_side": 64}


def write_large(root, **splits):
    for split, names in splits.items():
        for number, name in enumerate(names):
            write_camera_file(root / name, SIZE, number + 10 * len(split), white_balance=(2, 1, 1.5))
        write_json(root / f"{split}.json", coco(dict.fromkeys(names, (SIZE, [("car", [50, 40, 200, 120])]))))
    return root


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_large(tmp_path_factory.mktemp("large") / "frames", train=["a.dng", "b.dng"], test=["c.dng"])


@pytest.fixture(scope="module")
def data(source):
    sides = {readout: None if readout == "full" else 64 for readout in READOUTS}
    return {
        name: prepared(
            "coco", source, source.with_name(name), readout=name, short_side=side, configs=("raw", "log-4bit")
        )
        for name, side in sides.items()
    }


@pytest.mark.parametrize(("readout", "codes"), [("bin", 4), ("skip", 4), ("blend", 3), ("full", 25)])
def test_a_file_and_its_dataset_give_one_input_at_one_cost(readout, codes, data, source, stock_detr):
    processor, stored = rawdet_hf.RawDetImageProcessor(64, readout=readout), open_dataset(data[readout], "test")
    row = next(iter(load_dataset(str(data[readout]), "raw", split="test", streaming=True).with_format("torch")))
    expected = processor(source / "c.dng")
    for found in map(processor, (stored[0].frame, row)):
        for name, values in expected.items():
            torch.testing.assert_close(found[name], values, atol=0.126 if name == "pixel_values" else 0, rtol=0)

    bits, info = 4 * codes * 64 * 96, read_info(data[readout])
    assert (info["readout"], info["bits_per_frame"]["log-4bit"]) == (readout, bits)
    assert f"| Readout | {readout} |" in (data[readout] / "README.md").read_text()
    settings = rawdet_hf.evaluate(stock_detr, data=data[readout], bits=4, **QUICK)["settings"]
    (record,) = rawdet_hf.detect(source / "c.dng", model=stock_detr, bits=4, readout=readout, **QUICK)
    assert {(each["readout"], each["bits_per_frame"]) for each in (settings, record)} == {(readout, bits)}


def test_the_defaults(source, scenes, stock_detr):
    assert read_info(prepared("coco", source, source.with_name("plain")))["readout"] == "bin"
    assert read_info(prepared("coco", source, source.with_name("theirs"), protocol="published"))["readout"] == "skip"
    assert read_info(scenes.data)["readout"] == rawdet_hf.recipes("rawdet7/paa-r50")["readout"] == "skip"
    assert rawdet_hf.recipes("aodraw/yolox-tiny")["readout"] == "blend"
    assert rawdet_hf.detect(source / "c.dng", model=stock_detr, **QUICK)[0]["readout"] == "bin"


@pytest.mark.parametrize(("stored", "wanted"), [("skip", "bin"), ("bin", "skip"), ("bin", "full"), ("blend", "bin")])
def test_data_that_cannot_give_a_readout_says_what_to_run(stored, wanted, data, stock_detr, tmp_path):
    remedy = f"rawdet prepare coco SOURCE --readout {wanted}"
    for words in (
        ["evaluate", stock_detr, "--data", data[stored]],
        ["sweep", stock_detr, "--data", data[stored], "--out", tmp_path / "sweep"],
        arguments(data[stored], tmp_path / "run"),
    ):
        with pytest.raises(SystemExit, match=remedy):
            main([*map(str, words), "--readout", wanted])
    with pytest.raises(RawDetError, match=f"cannot give {wanted}"):
        rawdet_hf.RawDetImageProcessor(readout=wanted)(open_dataset(data[stored], "test")[0].frame)


def test_whole_frames_give_every_readout(data, stock_detr):
    for readout in READOUTS:
        scores = rawdet_hf.evaluate(stock_detr, data=data["full"], readout=readout, **QUICK)
        assert scores["settings"]["readout"] == readout


def test_a_folder_keeps_its_readout(data, source, tmp_path):
    folder = shutil.copytree(data["skip"], tmp_path / "data")
    with pytest.raises(RawDetError, match="made with `readout` skip"):
        prepared("coco", source, folder, readout="bin")
    assert frames_in(prepared("coco", source, folder)) == frames_in(data["skip"])
    assert frames_in(prepared("coco", source, folder, readout="bin", overwrite=True)) == frames_in(data["bin"])


@pytest.mark.parametrize(
    ("stored", "more"), [("bin", []), ("full", []), ("full", ["--mosaic", 1, "--mixup", 1]), ("blend", [])]
)
def test_a_run_takes_its_datas_readout_and_trains_the_reconstruction(stored, more, data, tmp_path):
    main(arguments(data[stored], tmp_path, "--curve", "auto", "--batch-size", 2, *more, steps=2))
    bits = json.loads((tmp_path / "metrics.json").read_text())["settings"]["bits_per_frame"]
    assert rawdet_hf.RawDetImageProcessor.from_pretrained(tmp_path).readout == stored
    assert f"| Readout | {stored} |\n| Bits per frame | {bits:,}" in (tmp_path / "README.md").read_text()
    change = weights(tmp_path)["quantizer.reconstruction.network.analysis.weight"] - Network.trained().analysis.weight
    assert 0 < change.abs().max() < 1e-4


def test_the_benchmarks_recipes_skip_where_the_data_can(data, stock_detr, tmp_path):
    for stored, expected in (("full", "skip"), ("bin", "bin")):
        options = {"data": data[stored], "out": tmp_path / stored, "steps": 1, "batch_size": 1, **QUICK}
        assert rawdet_hf.train("rawdet7/frozen", model=stock_detr, **options)["settings"]["readout"] == expected


def test_probing_leaves_the_network_as_it_is(data, stock_detr, tmp_path):
    rawdet_hf.train("frozen", model=stock_detr, data=data["bin"], out=tmp_path, curve="auto", steps=2, **QUICK)
    found = weights(tmp_path)
    assert found["quantizer.reconstruction.tone"].any()
    for name, weight in Network.trained().named_parameters():
        assert found[f"quantizer.reconstruction.network.{name}"].equal(weight)


def test_as_seen_draws_the_detectors_picture(source, stock_detr, tmp_path):
    options = {"model": stock_detr, "curve": "linear", "bits": 1, "threshold": 1, "draw": tmp_path, **QUICK}
    means = []
    for as_seen in (False, True):
        rawdet_hf.detect(source / "c.dng", as_seen=as_seen, **options)
        means.append(np.mean(Image.open(tmp_path / "c.dng.jpg")))
    assert means[0] > 30 and means[1] == 0  # no mean of photosites is white, so every code is 0
    with pytest.raises(RawDetError, match="draw"):
        rawdet_hf.detect(source / "c.dng", model=stock_detr, as_seen=True)


def test_simulating_large_frames(tmp_path):
    write_picture(tmp_path / "photos" / "a.jpg")
    write_json(tmp_path / "photos" / "test.json", coco({"a.jpg": ((48, 64), [("car", [10, 8, 20, 12])])}))
    deviations = {}
    for readout in ("bin", "skip"):
        options = {"photosites": 8, "short_side": 48, "readout": readout, "configs": ["raw", "srgb"]}
        sample = open_dataset(rawdet_hf.simulate(tmp_path / "photos", out=tmp_path / readout, **options), "test")[0]
        frame, labels = sample.frame, sample.labels
        assert frame.size == (384, 512) and labels.boxes.tolist() == [[80, 64, 240, 160]]
        deviations[readout] = frame.planes[1].std()
    ranges = [open_dataset(tmp_path / "bin", "test", config=config).info.area_ranges[0] for config in ("raw", "srgb")]
    assert ranges == [(8 * 32) ** 2, 32**2]
    assert deviations["skip"] / deviations["bin"] == pytest.approx(4, rel=0.1)
    red, green, blue = frame.colour_matrix @ (frame.planes[[0, 1, 3]].mean((1, 2)) * frame.white_balance)
    assert (red / green, blue / green) == pytest.approx((2.29, 0.24), abs=0.05)  # of the picture's linear light


def test_a_model_of_format_1_keeps_its_auto_through_saving_and_training(tmp_path):
    model = AutoModel.from_pretrained(FORMAT_1 / "auto")
    model.save_pretrained(tmp_path / "copy")
    assert AutoModel.from_pretrained(tmp_path / "copy").quantizer.settings.auto_version == 1
    options = {"data": FORMAT_1 / "data", "model": FORMAT_1 / "auto", "steps": 1, "batch_size": 2, "device": "cpu"}
    for version, given in ((1, {}), (2, {"auto_version": 2})):
        settings = rawdet_hf.train("aodraw/yolox-tiny", out=tmp_path / str(version), **options, **given)["settings"]
        assert (settings["auto_version"], settings["readout"]) == (version, "blend")


def test_a_new_config_is_not_taken_for_one_of_format_1(tmp_path):
    DETECTORS["retinanet"].config_class(quantizer={"curve": "auto"}).save_pretrained(tmp_path)
    assert AutoConfig.from_pretrained(tmp_path).quantizer["auto_version"] == 2


def test_the_command_that_began_a_run_of_format_1_still_repeats_it(data, tmp_path):
    words = arguments(data["full"], tmp_path, "--curve", "auto", "--batch-size", 2, steps=1)
    main([*words, "--auto-version", "1", "--readout", "skip"])
    settings = yaml.safe_load((tmp_path / "settings.yaml").read_text())
    del settings["auto_version"], settings["readout"]
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings))
    (tmp_path / "metrics.json").unlink()
    main(words)
    assert json.loads((tmp_path / "metrics.json").read_text())["settings"]["readout"] == "skip"
    with pytest.raises(SystemExit, match="readout = skip"):
        main([*words, "--readout", "bin"])


def test_a_folder_of_format_1_keeps_one_set_of_columns_until_it_is_overwritten(tmp_path):
    """`datasets` takes them from the first shard. Nor may one split have colour and another none."""
    source = write_large(tmp_path / "frames", train=["a.dng"], test=["c.dng"])
    with mock.patch("rawdet_hf.data.build.prepare.ROW_VERSION", 1):
        folder = prepared("coco", source, readout="skip", short_side=64)
    write_large(source, test=["c.dng", "d.dng"])
    for overwrite in (False, True):
        rows = load_dataset(str(prepared("coco", source, overwrite=overwrite)), "raw", cache_dir=tmp_path / "cache")
        has_colour = [rawdet_hf.decode_row(row).white_balance is not None for split in rows.values() for row in split]
        assert has_colour == [overwrite] * 3 and read_info(folder)["readout"] == "skip"


def test_a_size_and_the_readout_full_replace_one_another(data, source, tmp_path):
    folder = shutil.copytree(data["full"], tmp_path / "data")
    assert frames_in(prepared("coco", source, folder, short_side=64, overwrite=True)) == frames_in(data["bin"])
    assert frames_in(prepared("coco", source, folder, readout="full", overwrite=True)) == frames_in(data["full"])
    assert read_info(folder)["options"]["short_side"] is None


def test_blending_stored_quads_sends_both_greens(data, stock_detr):
    scores = rawdet_hf.evaluate(stock_detr, data=data["bin"], readout="blend", bits=1, **QUICK)
    assert scores["settings"]["bits_per_frame"] == 4 * 64 * 96


@pytest.mark.slow
def test_two_processes_train_auto_on_frames_that_need_no_demosaicing(data, tmp_path):
    launch_two("-m", "rawdet_hf", *arguments(data["bin"], tmp_path, "--curve", "auto", "--batch-size", 2, steps=3))
    assert "quantizer.reconstruction.network.interpolation.weight" in weights(tmp_path)
