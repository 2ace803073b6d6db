"""Compare runs and evaluations in one table, with bars by bit depth, curve and sensor."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_writable
from rawdet_hf.utils.options import from_values, option


@dataclass(frozen=True, kw_only=True)
class Options:
    results: tuple[Path, ...] = option(
        MISSING, "run folders, or files of `rawdet evaluate --json`", positional=True, metavar="RUN|F"
    )
    out: Path | None = option(None, "write the table and the plots to this HTML page", metavar="F")
    csv: Path | None = option(None, "write the table, with every sensor and condition, to this file", metavar="F")
    metric: Literal["ap", "ap50", "ap75"] = option("ap", "the score to plot")


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    for flag, target, suffixes in (("--out", options.out, (".html", ".htm")), ("--csv", options.csv, (".csv",))):
        check_writable(target)
        if target and target.suffix.lower() not in suffixes:
            raise RawDetError(f"{flag} cannot be {target}; name a file that ends in {suffixes[0]}")

    from rawdet_hf.reports.comparison import SCORES, caution, read_results, table, write_csv
    from rawdet_hf.reports.comparison_page import write_comparison
    from rawdet_hf.tools.stats.tables import aligned

    results = read_results(options.results)
    rows = table(results)
    print(aligned(list(rows[0]), [[_text(value, name in SCORES) for name, value in row.items()] for row in rows]))
    if warning := caution(results):
        print(warning)
    if options.csv:
        write_csv(options.csv, results)
    if options.out:
        write_comparison(options.out, results, options.metric.upper())


def _text(value: Any, is_score: bool) -> str:
    return "–" if value is None else f"{value:.3f}" if is_score else value
