"""Pre-train a backbone on simulated RAW, distilled from an sRGB teacher. Flags override the recipe."""

from typing import Any

from rawdet_hf.training.pretraining.options import RECIPE_FOLDER, PretrainOptions
from rawdet_hf.training.recipes import load_recipe

Options = PretrainOptions


def run(values: dict[str, Any]) -> None:
    options = load_recipe(values["recipe"], values, Options, RECIPE_FOLDER)

    from accelerate import PartialState

    from rawdet_hf.training.pretraining.plots import robustness_table
    from rawdet_hf.training.pretraining.train import run_pretraining

    metrics = run_pretraining(options)
    if PartialState().is_main_process:
        print(robustness_table(metrics))
        print(f"The backbone is in {options.out}; give it to `rawdet train` as --backbone-weights")
