"""Several runs or evaluations in one table."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from rawdet_hf.hub.config import Provenance, model_name
from rawdet_hf.hub.staleness import are_scores_stale
from rawdet_hf.reports.tables import aligned, shown, shown_score
from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.files import check_writable, write_csv
from rawdet_hf.utils.kinds import Files, OptionalFile
from rawdet_hf.utils.options import Options, command, option
from rawdet_hf.utils.replacing import check_target

SCORES = ("AP", "AP50", "AP75")
_IMPLIED = (
    "detector",
    "backbone",
    "recipe",
    "epochs",
    "gamma",
    "build",
    "resample",
    "demosaic",
)  # by other columns, as checksums are
TableRow = dict[str, Any]
_Score = Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Group(msgspec.Struct):
    AP: _Score | None
    AP50: _Score | None
    AP75: _Score | None
    images: int


class _Metrics(_Group):
    per_group: dict[str, _Group] = {}
    settings: dict[str, Any] = {}


@dataclass(frozen=True)
class ComparedRun:
    name: str
    facts: dict[str, str]  # what may differ between results
    settings: dict[str, str]  # all the others, of training and scoring
    metrics: _Metrics
    training_build: str | None = None


@dataclass
class CompareOptions(Options):
    """Compare runs and evaluations in one table, with bars by bit depth, curve and sensor."""

    results: Files = option(
        MISSING, "run folders, or files of `rawdet evaluate --json`", positional=True, metavar="RUN|F"
    )
    _: KW_ONLY
    out: OptionalFile = option(None, "write the table and the plots to this HTML page")
    csv: OptionalFile = option(None, "write the table, with every sensor and condition, to this file")
    metric: Literal["ap", "ap50", "ap75"] = option("ap", "the score to plot")

    def check(self) -> None:
        if not self.results:
            raise RawDetError("there is nothing to compare; name at least one run")
        check_writable(self.out, ".html", ".htm")
        check_writable(self.csv, ".csv")
        check_target(self.out, "compare", "results compared</title>")
        check_target(self.csv, "compare", "run,model,trained on,")


@command(CompareOptions)
def compare(options: CompareOptions) -> list[TableRow]:
    """Lays the scores of several runs or evaluations side by side.

    Args:
        results: Run folders, or files that `evaluate` wrote.

    Returns:
        A row for each: the settings in which they differ, then `AP`, `AP50` and `AP75`.

    Example:
        >>> rawdet_hf.compare(["runs/4bit", "runs/8bit"], out="comparison.html")
    """
    results = read_results(options.results)
    rows = table(results)
    cells = [[shown_score(value) if name in SCORES else value for name, value in row.items()] for row in rows]
    show("\n".join(filter(None, [aligned(list(rows[0]), cells), caution(results)])))
    if options.csv:
        write_spreadsheet(options.csv, results)
    if options.out:
        from rawdet_hf.reports.comparison_page import write_comparison  # Matplotlib takes longer than all the rest

        write_comparison(options.out, results, options.metric.upper())
    return rows


def read_results(paths: Sequence[Path]) -> list[ComparedRun]:
    """From run folders or files of `rawdet evaluate --json`. Any setting in which they differ becomes a fact."""
    results = _with_builds_told_apart([_read_result(path) for path in dict.fromkeys(paths)])
    values = defaultdict(set)
    for result in results:
        for name, value in result.settings.items():
            values[name].add(value)
    differing = [name for name in values if len(values[name]) > 1]
    return [
        replace(result, facts=result.facts | {name: result.settings.get(name, shown(None)) for name in differing})
        for result in results
    ]


def _with_builds_told_apart(results: list[ComparedRun]) -> list[ComparedRun]:
    """All own data is called coco or voc. Builds that were scored on the very same frames count as one."""
    firsts: dict[str | None, str | None] = {}
    scored = [
        firsts.setdefault(r.metrics.settings.get("data_checksum"), r.metrics.settings.get("build")) for r in results
    ]
    for fact, builds in (("dataset", scored), ("trained on", [result.training_build for result in results])):
        by_name: dict[str, set[str | None]] = defaultdict(set)
        for result, build in zip(results, builds, strict=True):
            by_name[result.facts[fact]] |= {build} - {None}
        for result, build in zip(results, builds, strict=True):
            if build and len(by_name[result.facts[fact]]) > 1:
                result.facts[fact] += f" {str(build)[:6]}"
    return results


def _read_result(path: Path) -> ComparedRun:
    file = path / "metrics.json" if path.is_dir() else path
    if not file.is_file():
        raise RawDetError(f"{path} holds no scores; name a finished run, or a file of `rawdet evaluate --json`")
    try:
        metrics = msgspec.convert(json.loads(file.read_bytes()), _Metrics, strict=False)
        settings, config_file = metrics.settings, file.with_name("config.json")
        is_run = file.name == "metrics.json" and config_file.is_file()
        config = json.loads(config_file.read_bytes()) if is_run else {}
        provenance = Provenance.of(config)
    except ValueError as error:
        raise RawDetError(
            f"{file} is not a detector's scores ({error}); name a file that `rawdet evaluate --json` wrote"
        ) from None
    if is_run and "recipe" in settings and are_scores_stale(file.parent, json.loads(file.read_bytes())):
        raise RawDetError(f"{file.parent} has changed since it was scored; repeat its `rawdet train`, or evaluate it")
    data = provenance.data
    facts = {
        "model": model_name(config) if config else settings.get("model"),
        "trained on": data and (data.sensors or f"all of {data.hub_id or data.name}"),
        "curve": settings.get("curve"),
        "bits": 8 if settings.get("curve") == "srgb" else settings.get("bits"),
        "γ": settings.get("gamma"),
        "readout": settings.get("readout"),
        **{name.replace("_", " "): settings.get(name) for name in ("short_side", "steps", "protocol", "dataset")},
        "split": settings.get("split"),
        "frames": metrics.images,
    }
    others = {name.replace("_", " "): shown(value) for name, value in (provenance.settings | settings).items()}
    others = {
        name: value for name, value in others.items() if name not in (*facts, *_IMPLIED) and "checksum" not in name
    }
    if provenance.settings and "base_model" not in config:
        others["started from"] = shown(provenance.settings.get("model"))
    return ComparedRun(
        str(path), {name: shown(value) for name, value in facts.items()}, others, metrics, data.build if data else None
    )


def shared_facts(results: Sequence[ComparedRun]) -> dict[str, str]:
    first = results[0].facts
    return {name: value for name, value in first.items() if all(result.facts[name] == value for result in results)}


def table(results: Sequence[ComparedRun], every_column: bool = False) -> list[TableRow]:
    """The facts that differ, and the scores."""
    hidden = {} if every_column else shared_facts(results)
    return [
        {"run": result.name}
        | {name: value for name, value in result.facts.items() if name not in hidden}
        | {name: getattr(result.metrics, name) for name in SCORES}
        for result in results
    ]


def caution(results: Sequence[ComparedRun]) -> str | None:
    differing = [name for name in ("protocol", "dataset", "split", "frames") if name not in shared_facts(results)]
    if not differing:
        return None
    return f"These results differ in {' and '.join(differing)}, so their overall scores do not measure the same thing."


def write_spreadsheet(target: Path, results: Sequence[ComparedRun]) -> None:
    """Every column, with each sensor's and condition's AP. The mark lets spreadsheets read it as UTF-8."""
    groups = {name: None for result in results for name in result.metrics.per_group}
    rows = [
        row | {f"AP {name}": getattr(result.metrics.per_group.get(name), "AP", None) for name in groups}
        for row, result in zip(table(results, every_column=True), results, strict=True)
    ]
    write_csv(target, [rows[0], *(map(_cell, row.values()) for row in rows)], "utf-8-sig")


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return "" if value == shown(None) else value
