"""Count and plot what a dataset or a label file holds."""

import sys
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_json_target, write_json
from rawdet_hf.utils.options import from_values, option


@dataclass(frozen=True)
class Options:
    source: Path = option(
        MISSING,
        "a prepared dataset or its Hub id, a COCO or VOC file, or a folder of such files",
        positional=True,
        metavar="DATASET|LABELS",
    )
    json: Path | None = option(None, "write the statistics to this file", metavar="F")
    out: Path | None = option(None, "write tables, plots and a sheet of frames into this folder", metavar="DIR")
    samples: int = option(200, "frames of each split whose brightness is measured", metavar="N")


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    from rawdet_hf.data.storage.info import INFO_FILE
    from rawdet_hf.tools.stats.run import label_files, survey, write_survey
    from rawdet_hf.tools.stats.tables import statistics_tables

    inputs = {path.resolve() for path in (*label_files(options.source), options.source / INFO_FILE)}
    for target in (options.json, options.out and options.out / "statistics.json"):
        if target and target.resolve() in inputs:
            raise RawDetError(f"{target} is being read, and the statistics would replace it; write them elsewhere")
    if options.json and options.json.is_dir():
        raise RawDetError(f"{options.json} is a folder; give --json a file, or the folder to --out")
    if options.out and options.out.is_file():
        raise RawDetError(f"{options.out} is a file; give --out a folder, or the file to --json")

    check_json_target(options.json)
    result = survey(options.source, options.samples)
    print(statistics_tables(result.statistics))
    if options.json:
        write_json(options.json, result.statistics)
    if options.out:
        write_survey(result, options.out)
    print(f"\nPlots are in {options.out}" if options.out else "\nAdd --out DIR for plots", file=sys.stderr)
