import json
import shutil
from dataclasses import replace

import pytest
import torch
from huggingface_hub import DatasetCard, ModelCard
from hypothesis import given, strategies as st
from markdown_it import MarkdownIt
from support.downloads import prepared, write_rawdet7
from support.pages import HOSTILE, Page
from support.snippets import ROOT, run_markdown
from support.training import arguments
from transformers import AutoImageProcessor, AutoModel

from rawdet_hf import open_dataset
from rawdet_hf.cli.main import main
from rawdet_hf.data.storage.card import dataset_card
from rawdet_hf.hub.cards import as_text
from rawdet_hf.hub.config import Provenance, without_paths
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneModel
from rawdet_hf.models.loading import reconfigure
from rawdet_hf.models.saving.card import model_card
from rawdet_hf.models.saving.provenance import attach_provenance


def rendered(markdown):
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))


@given(st.text("<>&\\`*_[]()|~$#!:/@.-+=w1é \n", min_size=1).filter(str.strip))
def test_any_name_stays_the_text_of_one_cell(name):
    page = rendered(f"| {as_text(name)} |\n|---|")
    assert page.tags == ["table", "thead", "tr", "th"] and "".join(page.texts) == " ".join(name.split())


def test_a_runs_card_states_its_input_and_its_measured_scores(tiny_run):
    card, metrics = ModelCard.load(tiny_run / "README.md"), json.loads((tiny_run / "metrics.json").read_bytes())
    scores = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert scores["AR"] == pytest.approx(metrics["AR"], abs=1e-4) and {"AP", "AP50"} <= scores.keys()
    assert card.data.pipeline_tag == "object-detection"
    assert card.data.eval_results[0].dataset_name == "generated scenes, 7 frames"
    gamma = metrics["settings"]["gamma"]["all"]
    for fact in ("| Protocol | calibrated |", "| Curve | gamma |", "| Bits | 4 |", f"| γ | {gamma:.4g} |"):
        assert fact in card.text
    assert "2602.03760" in card.text
    best = ModelCard.load(tiny_run / "best/README.md")
    assert not best.data.eval_results and "drawn street scenes" in best.text


def test_rawdet7s_terms_go_to_its_own_frames_and_not_to_generated_scenes(tiny_run, scenes, tmp_path):
    write_rawdet7(tmp_path / "download")
    data = prepared("rawdet7", tmp_path / "download")
    main(arguments(data, tmp_path / "run", "--isp", "raod", steps=1))
    for folder, is_rawdet7 in {data: True, tmp_path / "run": True, scenes.data: False, tiny_run: False}.items():
        text = (folder / "README.md").read_text(encoding="utf-8")
        for claim in ("model-labelled", "no licence for RAWDet-7", "RAWDet-7's layout"):
            assert (claim in text) == is_rawdet7
    assert "| ISP | raod |" in ModelCard.load(tmp_path / "run/README.md").text


def test_the_example_in_each_kind_of_card_runs(tiny_run, scenes, tmp_path, monkeypatch, capsys, hub):
    shutil.copytree(tiny_run, tmp_path / "detector")
    shutil.copytree(scenes.data, tmp_path / "dataset")
    RawBackboneModel(RawBackboneConfig(backbone="test_resnet")).save_pretrained(tmp_path / "backbone")
    AutoImageProcessor.from_pretrained(tiny_run).save_pretrained(tmp_path / "backbone")
    for name, printed in {"detector": "[", "backbone": "torch.Size([1, ", "dataset": "{'bbox': [["}.items():
        monkeypatch.chdir(tmp_path / name)
        shutil.copy(min(scenes.download.glob("combined_raw/val/*/*.NEF")), "night.NEF")
        assert run_markdown((tmp_path / name / "README.md").read_text(encoding="utf-8")) == 1
        assert capsys.readouterr().out.startswith(printed)


@pytest.mark.parametrize("change", ["weights", "bits", "config", "classes"])
def test_scores_go_when_the_model_changes_and_terms_stay(tiny_run, tmp_path, change):
    model = AutoModel.from_pretrained(tiny_run)
    assert model_card(model).data.eval_results
    if change == "weights":
        torch.nn.init.zeros_(model.head.classes.bias)
    elif change == "bits":
        reconfigure(model, AutoImageProcessor.from_pretrained(tiny_run), bits=6)
    elif change == "config":
        model.config.quantizer["bits"] = 6
    else:
        model.config.id2label[0] = "van"
    model.save_pretrained(tmp_path)
    assert not ModelCard.load(tmp_path / "README.md").data.eval_results
    assert ("| Bits | 6 |" in ModelCard.load(tmp_path / "README.md").text) == (change in ("bits", "config"))
    assert json.loads((tmp_path / "config.json").read_bytes())["provenance"] == {"datasets": ["scenes"]}


def test_aodraws_terms_pass_from_an_import_to_what_is_trained_from_it(scenes, tmp_path):
    import timm

    torch.save(timm.create_model("resnet18").state_dict(), tmp_path / "backbone.pth")
    main(["import", str(tmp_path / "backbone.pth"), "--out", str(tmp_path / "imported")])
    main(
        arguments(
            scenes.data, tmp_path / "run", "--backbone", "r18", "--backbone-weights", tmp_path / "imported", steps=1
        )
    )
    for name in ("imported", "run"):
        card = ModelCard.load(tmp_path / name / "README.md")
        assert card.data.license == "cc-by-nc-sa-4.0" and "non-commercial use only" in card.text
        assert card.data.base_model is None and str(tmp_path) not in card.content


def test_an_imported_detector_has_a_card_without_scores(tmp_path):
    main(["import", str(ROOT / "tests/tools/mmdet/saved_by_mmengine.pth"), "--out", str(tmp_path)])
    card = ModelCard.load(tmp_path / "README.md")
    assert not card.data.eval_results and "| γ, night | 0.25 |" in card.text and "`rawdet import`" in card.text


def test_users_names_stay_text(tiny_run, scenes):
    model = AutoModel.from_pretrained(tiny_run)
    model.config.id2label[0] = HOSTILE
    provenance = Provenance.of(vars(model.config))
    provenance.results["per_class"][HOSTILE] = 0.5
    provenance.results["per_group"][HOSTILE] = {"AP": 0.5, "images": 1}
    provenance.settings["config"] = f"\n```\n{HOSTILE}"
    attach_provenance(model, provenance)
    info = replace(open_dataset(scenes.data, "test").info, class_names=(HOSTILE,), sensors=(HOSTILE,))
    for card in (model_card(model), dataset_card(info)):
        page = rendered(card.text)
        assert page.texts.count(HOSTILE) == 2 and not {"script", "em"} & set(page.tags)
        assert all(address.startswith("https://arxiv.org/") for address in page.addresses)


def test_edits_to_a_card_stay(tiny_run, tmp_path):
    card = shutil.copytree(tiny_run, tmp_path / "run") / "README.md"
    model = AutoModel.from_pretrained(tiny_run)
    model.config.id2label[0] = "van"
    card.write_bytes(card.read_bytes().replace(b"\n", b"\r\n"))  # which is no edit
    model.save_pretrained(card.parent)
    assert b"van" in card.read_bytes()
    card.write_bytes(edited := card.read_bytes().replace(b"license: unknown", b"license: mit"))
    model.save_pretrained(card.parent)
    assert card.read_bytes() == edited

    write_rawdet7(tmp_path / "download")
    card = prepared("rawdet7", tmp_path / "download") / "README.md"
    assert "model-labelled" in DatasetCard.load(card).text
    card.write_bytes(card.read_bytes() + b"My notes.")
    prepared("rawdet7", tmp_path / "download", configs=("log-4bit",))
    assert [config["config_name"] for config in DatasetCard.load(card).data["configs"]] == ["raw", "log-4bit"]
    assert card.read_bytes().endswith(b"My notes.")


def test_paths_are_cut_and_hub_ids_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/a").mkdir(parents=True)
    paths = ["runs/a", "/home/me/a", "~/a", "../me/a", "C:\\Users\\me\\a", tmp_path / "a"]
    assert without_paths({"key": [*paths, "you/model", 3]}) == {"key": ["a"] * 6 + ["you/model", 3]}
