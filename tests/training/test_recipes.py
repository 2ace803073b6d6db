import pytest
import torch
from hypothesis import given, strategies as st

from rawdet_hf import RawDetError
from rawdet_hf.cli.main import main
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.training.detection.build import detector_config
from rawdet_hf.training.optimizer import build_optimizer, rate_share
from rawdet_hf.training.options import Optimization
from rawdet_hf.training.recipes import load_recipe, recipe_names

PAPER_RECIPES = [name for name in recipe_names() if name.startswith(("rawdet7/", "aodraw")) and "frozen" not in name]


def settings_by_weight(name, **overrides):
    """(rate, decay) of each trainable weight. Only names and shapes matter, so the model holds no numbers."""
    recipe = load_recipe(name, overrides)
    with torch.device("meta"):
        model = DETECTORS[recipe.detector](detector_config(recipe, ["a", "b"], "calibrated"))
    groups = build_optimizer(model, recipe).param_groups
    found = {weight: (group["lr"], group["weight_decay"]) for group in groups for weight in group["params"]}
    return {name: found[weight] for name, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("name", PAPER_RECIPES)
def test_each_recipe_builds_and_prints_as_a_file_that_means_the_same(name, tmp_path, capsys):
    assert len(settings_by_weight(name)) > 20
    main(["recipes", name])
    (tmp_path / "mine.yaml").write_text(capsys.readouterr().out)
    assert load_recipe(tmp_path / "mine.yaml") == load_recipe(name)


def test_the_papers_sizes():
    assert load_recipe("rawdet7/paa-r50").short_sides[::-1] == tuple(range(480, 801, 32))
    assert load_recipe("aodraw/gfl-r50").short_sides[::-1] == tuple(range(800, 1025, 32))


def test_gamma_takes_no_weight_decay_even_where_all_else_does():
    settings = settings_by_weight("rawdet7/retinanet-r50")
    assert settings.pop("quantizer.log_gamma") == (0.0018, 0)
    assert set(settings.values()) == {(0.0018, 1e-3)}


def test_convnext_layers_learn_slower_towards_the_stem():
    settings = settings_by_weight("aodraw/gfl-convnext-t")
    assert sorted({rate for rate, _ in settings.values()}) == pytest.approx([2e-4 * 0.75**n for n in range(7, -1, -1)])
    assert {decay for name, (_, decay) in settings.items() if name.endswith("bias")} == {0}


def test_swin_spares_norms_and_position_tables():
    settings = settings_by_weight("aodraw/faster-rcnn-swin-t")
    assert all((decay == 0) == ("norm" in name or "bias_table" in name) for name, (_, decay) in settings.items())


def test_deformable_detr_slows_its_backbone_and_offsets():
    for name, (rate, _) in settings_by_weight("aodraw/deformable-detr-r50").items():
        slow = name.startswith("backbone.") or "sampling_offsets" in name or "reference_points" in name
        assert rate == pytest.approx(1e-5 if slow else 1e-4)


def test_the_step_schedule_warms_up_then_drops_twice():
    recipe = load_recipe("aodraw/gfl-r50")
    shares = [rate_share(step, 4800, recipe) for step in (0, 250, 500, 3199, 3200, 4399, 4400)]
    assert shares == pytest.approx([0.001, 0.5005, 1, 1, 0.1, 0.1, 0.01])


@given(st.integers(1, 500), st.sampled_from(["cosine", "step", "constant"]))
def test_even_a_short_run_nears_its_peak_rate(steps, schedule):
    shares = [rate_share(step, steps, Optimization(schedule=schedule, warmup_steps=4000)) for step in range(steps)]
    assert min(shares) > 0 and 0.85 < max(shares) <= 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(tmp_path, encoding):
    (tmp_path / "base.yaml").write_text("extends: Frozen\nconfig: {a: 1}")
    text = "# mine\r\nExtends: base.yaml\r\n\r\nLearning-Rate: 1e-3\r\ncurve: LOG\r\nbits: None\r\n"
    text += "epochs: 2\r\nconfig: {b: 2}\r\n"
    (tmp_path / "mine.YML").write_bytes(text.encode(encoding))
    recipe = load_recipe(tmp_path / "mine.YML", {"milestones": ["0.5,0.9"]})
    assert (recipe.learning_rate, recipe.curve, recipe.bits, recipe.steps) == (1e-3, "log", None, None)
    assert (recipe.config, recipe.milestones) == ({"a": 1, "b": 2}, (0.5, 0.9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lerning_rate: 1", "mine.yaml: unknown option 'lerning_rate'; did you mean 'learning_rate'"),
        ("batch_size: many", "`batch_size` cannot be 'many'"),
        ("flip: 50", "from 0 to 1"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: aodraw/gfl-r5O", "did you mean 'aodraw/gfl-r50'"),
        ("steps: [", "not valid YAML"),
        ("steps: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("", "holds no options"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(RawDetError, match=cause):
        load_recipe(tmp_path / "mine.yaml")
