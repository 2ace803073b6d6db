"""List the recipes, or print one as a file that you can edit."""

from dataclasses import asdict, dataclass
from typing import Any

from rawdet_hf.training.recipes import load_recipe, recipe_names, recipe_text
from rawdet_hf.utils.options import from_values, option


@dataclass(frozen=True)
class Options:
    recipe: str | None = option(None, "a recipe's name or file", positional=True, metavar="RECIPE")


def run(values: dict[str, Any]) -> None:
    recipe = from_values(Options, values).recipe
    print(recipe_text(asdict(load_recipe(recipe))).rstrip() if recipe else "\n".join(recipe_names()))
