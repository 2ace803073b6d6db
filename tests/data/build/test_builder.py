import json
import math

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.downloads import SENSORS, prepared, write_rawdet7
from support.formulas import codes_of

from rawdet_hf import PrepareOptions, RawDatasetBuilder, RawDetError, decode_row, open_dataset


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("form", [None, "numpy", "torch"])
def test_rows_decode_in_every_format(download, load, form, streaming):
    folder = prepared("rawdet7", download)
    frames = open_dataset(folder, "test")
    decoded = [decode_row(row) for row in load(folder, "raw", split="test", streaming=streaming).with_format(form)]
    assert len(decoded) == 5
    for position, frame in enumerate(decoded):
        expected = vars(frames[position].frame)
        np.testing.assert_equal(vars(frame), expected)
        assert {name: type(value) for name, value in vars(frame).items()} == {k: type(v) for k, v in expected.items()}


def test_other_rows_are_refused(download, load):
    folder = prepared("rawdet7", download, configs=("raw", "log-4bit"))
    with pytest.raises(RawDetError, match="load the raw config"):
        decode_row(load(folder, split="test")[0])
    with pytest.raises(RawDetError, match="one row at a time"):
        decode_row(load(folder, "raw", split="test")[:2])


def test_the_builder_works_as_a_stock_one(download, tmp_path, load):
    options = PrepareOptions("rawdet7", download, configs=("log-6bit",))
    builder = RawDatasetBuilder(options, cache_dir=str(tmp_path / "cache"))
    builder.download_and_prepare()
    expected = load(prepared("rawdet7", download, configs=("log-6bit",)), split="test")
    for rows in (builder.as_dataset("test"), builder.as_streaming_dataset("test")):
        for row, other in zip(rows, expected, strict=True):
            assert row["objects"] == other["objects"] and row["image"].tobytes() == other["image"].tobytes()


def test_gamma_from_a_run_that_learned_one_for_each_time_of_day(tmp_path, load):
    mosaics, run = write_rawdet7(tmp_path / "in"), tmp_path / "run"
    run.mkdir()
    settings = {"curve": "gamma", "bits": 4, "gamma_mode": "time"}
    (run / "config.json").write_text(json.dumps({"quantizer": settings, "protocol": "calibrated"}))
    save_file({"quantizer.log_gamma": np.float32([math.log(0.5), math.log(0.25)])}, run / "model.safetensors")
    prepared("rawdet7", tmp_path / "in", configs=("gamma-6bit",), gamma=str(run))
    folder = prepared("rawdet7", tmp_path / "in", configs=("gamma-2bit",), gamma=3)  # leaves the first as it is
    for row in load(folder, "gamma-6bit", split="test"):
        gamma = 0.5 if row["tags"] == ["day"] else 0.25
        expected = codes_of(mosaics[row["file_name"]], "gamma", 6, *SENSORS[row["sensor"]][-2:], gamma)
        np.testing.assert_array_equal(row["image"], expected)

    with pytest.raises(RawDetError, match="curve='log-gamma'"):
        prepared("rawdet7", tmp_path / "in", configs=("log-gamma-4bit",), gamma=str(run))
    with pytest.raises(RawDetError, match="protocol='calibrated'"):
        prepared(
            "rawdet7", tmp_path / "in", configs=("gamma-4bit",), gamma=str(run), protocol="published", overwrite=True
        )


def test_the_log_range_of_each_frame(download, load):
    (np.full((48, 64), 1000, "<u4") + np.arange(64, dtype="<u4") // 2).view(np.uint8).reshape(-1, 4)[:, :3].tofile(
        download / "combined_raw/val/RAOD/night-00001.raw"
    )
    prepared("rawdet7", download, configs=("log-4bit",), log_range="frame")
    folder = prepared("rawdet7", download, configs=("log-5bit",), log_range="sensor")
    assert load(folder, "log-4bit", split="test")[4]["image"].getextrema()[0] == (0, 15)
    assert load(folder, "log-5bit", split="test")[4]["image"].getextrema()[0] == (12, 12)
