"""The whole path on generated scenes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.kinds import Count, File
from rawdet_hf.utils.options import DeviceOptions, command, option

DRAWN_FILES = 4


@dataclass(kw_only=True)
class DemoOptions(DeviceOptions):
    """Run the whole path on generated scenes: prepare, train at 4 bits, score, reload and draw. Downloads nothing."""

    out: File = option(Path("rawdet-demo"), "the folder for the scenes, the dataset and the model", metavar="DIR")
    steps: Count | None = option(None, "training steps (default: the demo recipe's)")
    scenes: Count = option(600, "scenes to train on; a fifth as many more are for scoring")


@command(DemoOptions)
def demo(options: DemoOptions) -> dict[str, Any]:
    """Draws street scenes, prepares them, trains a small detector at 4 bits, and draws what it finds.

    Args:
        out: The folder for the scenes, the dataset and the model.

    Returns:
        The model's scores, as `evaluate` gives them.

    Example:
        >>> rawdet_hf.demo(steps=100)["AP"]
    """
    source, data, model = (options.out / name for name in (f"scenes-{options.scenes}", "rawdet7", "model"))
    if not source.is_dir() and options.out.exists() and (options.out.is_file() or any(options.out.glob("[!.]*"))):
        raise RawDetError(f"{options.out} is not empty and does not hold this demo; choose another --out")
    hardware, drawn = options.values_of(DeviceOptions), options.out / "drawn"

    from rawdet_hf import detect, prepare, train
    from rawdet_hf.data.sources.demo import write_scenes

    show(f"1/4  Drawing street scenes for five sensors into {source}")
    if not source.is_dir():
        write_scenes(source, train=options.scenes, test=max(7, options.scenes // 5))
    show(f"2/4  rawdet prepare rawdet7 {source} --out {data}")
    prepare("rawdet7", source, out=data)
    show(f"3/4  rawdet train demo --data {data} --out {model}")
    length: dict[str, Any] = {"steps": options.steps} if options.steps else {}
    metrics = train("demo", data=data, out=model, **length, **hardware)
    show(f"4/4  rawdet detect FILE... --model {model} --draw {drawn}")
    unseen = sorted(source.glob("combined_raw/val/*/*.[Nn][Ee][Ff]"))[:DRAWN_FILES]
    detect(unseen, model=model, draw=drawn, json=options.out / "detections.json", **hardware)
    return metrics
