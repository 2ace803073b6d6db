"""Train a detector, or fit the quantizer of a frozen one. Flags override the recipe."""

from typing import Any

from rawdet_hf.cli.shared import print_scores
from rawdet_hf.training.options import TrainOptions
from rawdet_hf.training.recipes import load_recipe

Options = TrainOptions


def run(values: dict[str, Any]) -> None:
    options = load_recipe(values["recipe"], values, Options)

    from accelerate import PartialState

    from rawdet_hf.training.detection.train import run_training

    metrics = run_training(options)
    if PartialState().is_main_process:
        if metrics:
            print_scores(metrics)
        print(f"The model is in {options.out}" + ("" if metrics else ", not scored on a test split"))
