"""Recipes by name or from a file. Each is a mapping of options that may `extend` others."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from rawdet_hf.frontends.settings import as_saved
from rawdet_hf.hub.config import RAW_BACKBONE, peek_config
from rawdet_hf.sensor.readouts import READOUT_SETTINGS, overridden, settled
from rawdet_hf.training.model_input import OF_ONE_CURVE, with_model_input
from rawdet_hf.training.options import Recipe
from rawdet_hf.utils.errors import RawDetError, say, show, unknown_name
from rawdet_hf.utils.kinds import PathLike, Takes
from rawdet_hf.utils.options import Options, command, convert_values, flag, option

MAX_FILE_BYTES = 1_000_000
RECORDS = ("training_data", "training_pixels", "starting_weights")  # what a run notes beside its settings
INPUT_OPTIONS = ("curve", "bits", "gamma", "log_range", "auto_version")
STARTED = ("checkpoint.pt", "config.json")  # either shows that a run has something to keep


@cache
def _built_in(folder: str) -> dict[str, dict[str, Any]]:
    documents = sorted(files(__package__).joinpath("configs", folder).iterdir(), key=lambda file: file.name)
    return {name: body for file in documents for name, body in yaml.safe_load(file.read_bytes()).items()}


@dataclass
class RecipesOptions(Options):
    """List the recipes, or print one as a file that you can edit."""

    recipe: Takes[PathLike | None, str | None] = option(
        None, "a recipe's name or file", positional=True, metavar="RECIPE"
    )


@command(RecipesOptions)
def recipes(options: RecipesOptions) -> Any:
    """Lists the recipes of `train`, or gives the options of one.

    Args:
        recipe: A recipe's name, or a YAML file.

    Returns:
        Their names, or the one recipe's options.

    Example:
        >>> rawdet_hf.recipes("demo")["steps"]
    """
    values = options.recipe and vars(load_recipe(options.recipe))
    show(recipe_text(values).rstrip() if values else "\n".join(recipe_names()))
    return values or recipe_names()


def recipe_names(options: Any = Recipe) -> list[str]:
    return [name for name in _built_in(options.recipe_folder) if not name.startswith("_")]


def load_recipe(source: str | Path, overrides: Mapping[str, Any] | None = None, options: Any = Recipe) -> Any:
    return options(**recipe_values(source, overrides or {}, options))


def recipe_values(
    source: str | Path, overrides: Mapping[str, Any], options: Any, stated: set[str] | None = None
) -> dict[str, Any]:
    """For the dataclass `options`. `stated` gains the names of those that no built-in recipe has decided."""
    flags, stated = convert_values(options, overrides), set() if stated is None else stated
    stated.update(name for name, value in flags.items() if value is not None or name not in READOUT_SETTINGS)
    values = _override(_resolve(str(source), options, (), stated), flags, options)
    values = with_model_input(values, stated) if values.get("model") else values
    return _with_run_input(values, stated)


def _with_run_input(values: dict[str, Any], stated: set[str]) -> dict[str, Any]:
    """The same command resumes a run, although the defaults were others when it began."""
    file = Path(values.get("out") or "", "settings.yaml")
    stored = read_recipe_file(file) if values.get("out") and file.is_file() else {}
    if "training_data" not in stored or not any(file.with_name(name).exists() for name in STARTED):
        return values
    own = {} if "auto_version" in stated else {"auto_version": stored.get("auto_version", 2)}
    if "resample" in stored and not stated & {*READOUT_SETTINGS}:
        own |= settled(stored)
    stated.update(own)
    return values | own


def recipe_text(values: Mapping[str, Any]) -> str:
    """As a file that `load_recipe` reads."""
    plain = {name: str(value) if isinstance(value, Path | str) else value for name, value in values.items()}
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True)


def read_recipe_file(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RawDetError(f"{path} is over {MAX_FILE_BYTES:,} bytes, so it is no recipe; name a YAML file of options")
    try:
        body = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise RawDetError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(body, dict):
        raise RawDetError(
            f"{path} holds no options; write one `name: value` to a line, as `rawdet recipes frozen` does"
        )
    if "training_data" in body and "auto_version" not in body:  # a run of format 1
        body = as_saved(body) | (settled(body) if "resample" in body else {})
    return body


def _resolve(source: str, options: Any, chain: tuple[str, ...], stated: set[str]) -> dict[str, Any]:
    """Adds to `stated` the options that the user's own files set."""
    folder = options.recipe_folder
    if source in chain:
        raise RawDetError(f"the recipe {source} extends itself; remove that `extends`")
    if source.lower() in _built_in(folder):
        body = _built_in(folder)[source.lower()]
    elif Path(source).is_file():
        body = read_recipe_file(Path(source))
    elif Path(source).suffix.lower() in (".yaml", ".yml", ".json"):
        raise RawDetError(f"the recipe file {source} does not exist; check the path")
    else:
        raise unknown_name("recipe", source, recipe_names(options))
    body = {str(key).lower(): value for key, value in body.items()}
    for name in RECORDS:  # a run's settings.yaml serves as a recipe too
        body.pop(name, None)
    parents = body.pop("extends", None) or []
    values: dict[str, Any] = {}
    for parent in map(str, parents if isinstance(parents, list) else [parents]):
        beside = Path(source).parent / parent
        is_file = parent.lower() not in _built_in(folder) and beside.is_file()
        parent = str(beside.resolve()) if is_file else parent
        values = _merge(values, _resolve(parent, options, (*chain, source), stated), options)
    try:
        body = convert_values(options, body)
        stated.update(() if source.lower() in _built_in(folder) else body)
        return _override(values, body, options)
    except RawDetError as error:
        raise RawDetError(f"{source}: {error}") from None


def _override(base: dict[str, Any], changes: dict[str, Any], options: Any) -> dict[str, Any]:
    return _merge(base, with_backbone_settings(base, changes), options)


def _merge(base: dict[str, Any], changes: dict[str, Any], options: Any) -> dict[str, Any]:
    if "epochs" in changes and "steps" not in changes:
        base = {**base, "steps": None}  # else an inherited `steps` would silently outrank it
    if changes.get("curve", base.get("curve")) != base.get("curve", changes.get("curve")):
        base = {name: value for name, value in base.items() if name not in OF_ONE_CURVE}
    merged = {name: {**base.get(name, {}), **value} for name, value in changes.items() if isinstance(value, dict)}
    return (overridden(base, changes) if issubclass(options, Recipe) else base | changes) | merged


def with_backbone_settings(inherited: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` are one file's options, or the flags. What they set beside `backbone_weights` outranks the backbone."""
    source = changes.get("backbone_weights", "imagenet")
    if source in ("imagenet", "random") or (config := peek_config(source)).get("model_type") != RAW_BACKBONE:
        return changes
    own, quantizer = {"backbone": config.get("backbone", "r50")}, as_saved(config.get("quantizer") or {})
    if changes.get("curve", quantizer.get("curve")) == quantizer.get("curve"):
        own |= {name: quantizer[name] for name in INPUT_OPTIONS if name in quantizer}
        if inherited.get("bits") in (config.get("random_bits") or ()):
            own.pop("bits", None)  # it knows the recipe's depth too
    replaced = [name for name in own if name not in changes and inherited.get(name, own[name]) != own[name]]
    if replaced:
        flags = " ".join(f"{flag(name)}={str(own[name]).lower()}" for name in replaced)
        say(f"{source} was pre-trained with {flags}, so this run uses that")
    return own | changes
