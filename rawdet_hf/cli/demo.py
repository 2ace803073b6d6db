"""Run the whole path on generated scenes: prepare, train at 4 bits, score, reload and draw. Downloads nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rawdet_hf.cli import detect, prepare, train
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import staged
from rawdet_hf.utils.options import DeviceOptions, from_values, option, require_positive

DRAWN_FILES = 4


@dataclass(frozen=True, kw_only=True)
class Options(DeviceOptions):
    out: Path = option(Path("rawdet-demo"), "the folder for the scenes, the dataset and the model", metavar="DIR")
    steps: int | None = option(None, "training steps (default: the demo recipe's)", metavar="N")
    scenes: int = option(600, "scenes to train on; a fifth as many more are for scoring", metavar="N")


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    require_positive(options, "steps", "scenes")
    source, data, model = (options.out / name for name in (f"scenes-{options.scenes}", "rawdet7", "model"))
    if not source.is_dir() and options.out.exists() and any(options.out.glob("[!.]*")):
        raise RawDetError(f"{options.out} is not empty and does not hold this demo; choose another --out")
    device = {"device": options.device, "precision": options.precision}

    from rawdet_hf.data.sources.demo import write_scenes

    print(f"1/4  Drawing street scenes for five sensors into {source}", flush=True)
    if not source.is_dir():
        with staged(source) as partial:
            write_scenes(partial, train=options.scenes, test=max(7, options.scenes // 5))
    print(f"2/4  rawdet prepare rawdet7 {source} --out {data}", flush=True)
    prepare.run({"dataset": "rawdet7", "source": source, "out": data})
    print(f"3/4  rawdet train demo --data {data} --out {model}", flush=True)
    length = {"steps": options.steps} if options.steps else {}
    train.run({"recipe": "demo", "data": str(data), "out": model, **length, **device})
    print(f"4/4  rawdet detect FILE... --model {model} --draw {options.out / 'drawn'}", flush=True)
    unseen = sorted(source.glob("combined_raw/val/*/*.[Nn][Ee][Ff]"))[:DRAWN_FILES]
    outputs = {"draw": options.out / "drawn", "json": options.out / "detections.json"}
    detect.run({"inputs": unseen, "model": str(model), **outputs, **device})
