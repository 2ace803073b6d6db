import pytest
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.models.frozen.detector import FrozenDetector
from rawdet_hf.utils.errors import RawDetError


def test_from_pretrained_changes_one_setting_and_keeps_the_rest(tiny_run, tmp_path):
    trained = AutoModelForObjectDetection.from_pretrained(tiny_run).quantizer
    AutoModelForObjectDetection.from_pretrained(tiny_run, bits=6).save_pretrained(tmp_path)
    changed = AutoModelForObjectDetection.from_pretrained(tmp_path).quantizer
    assert (changed.settings.curve, changed.settings.bits) == ("gamma", 6)
    assert changed.gammas() == trained.gammas() != {"all": 1}
    with pytest.raises(RawDetError, match="another processor"):
        AutoModelForObjectDetection.from_pretrained(tiny_run, curve="srgb")
    with pytest.raises(RawDetError, match="did you mean 'bits'"):
        AutoModelForObjectDetection.from_pretrained(tiny_run, quantizer={"bitz": 6})


def test_the_long_sides_limit_follows_a_short_side_given_on_loading(tiny_run):
    assert AutoImageProcessor.from_pretrained(tiny_run).max_long_side == 107
    assert AutoImageProcessor.from_pretrained(tiny_run, short_side=256).max_long_side == 428
    assert AutoImageProcessor.from_pretrained(tiny_run, short_side=256, max_long_side=300).max_long_side == 300


def test_a_frozen_model_with_nothing_learned_loads_back(stock_detr, tmp_path):
    FrozenDetector.wrap(stock_detr, quantizer=QuantizerSettings("log")).save_pretrained(tmp_path)
    settings = AutoModelForObjectDetection.from_pretrained(tmp_path, bits=6).quantizer.settings
    assert (settings.curve, settings.bits) == ("log", 6)
