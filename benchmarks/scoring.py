"""Times `score` against pycocotools on random boxes of AODRaw's test size, overall and for every condition."""

import argparse
import sys
import time
from pathlib import Path

from rawdet_hf.data.labels.types import EVERY_CLASS, select
from rawdet_hf.evaluation.scoring import score

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.coco_oracle import pycocotools_evaluator, random_case

CLASS_NAMES = [str(number) for number in range(62)]
AREA_RANGES = (128**2, 320**2)


def aodraw_sized(frames):
    """Without ignored regions, which pycocotools would have to be given once for each class."""
    labels, predictions = random_case(frames, len(CLASS_NAMES), boxes=18, detections=100)
    return [select(frame, frame.classes != EVERY_CLASS) for frame in labels], predictions


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=2340)
    frames = parser.parse_args().frames
    labels, predictions = aodraw_sized(frames)
    result, ours = timed(score, labels, predictions, CLASS_NAMES, area_ranges=AREA_RANGES)

    seconds, difference = {}, 0
    for name, group in {"all": result, **result["per_group"]}.items():
        members = [index for index, frame in enumerate(labels) if name in ("all", *frame.tags)]
        subset = [labels[index] for index in members], [predictions[index] for index in members]
        peer, seconds[name] = timed(pycocotools_evaluator, *subset, len(CLASS_NAMES), AREA_RANGES)
        difference = max(difference, *abs(peer.stats[:3] - [group["AP"], group["AP50"], group["AP75"]]))
    _, tenfold = timed(score, *aodraw_sized(10 * frames), CLASS_NAMES, area_ranges=AREA_RANGES)

    theirs = sum(seconds.values())
    print(f"{frames} frames, {sum(len(frame.boxes) for frame in labels)} boxes; seconds of processor time")
    print(f"score, with {len(seconds) - 1} conditions:        {ours:6.2f}")
    print(f"pycocotools, with the conditions: {theirs:6.2f}  ({theirs / ours:.0f}× ours)")
    print(f"pycocotools, overall only:        {seconds['all']:6.2f}  ({seconds['all'] / ours:.0f}× ours)")
    print(f"score, ten times the frames:      {tenfold:6.2f}")
    print(f"largest difference in any group:  {difference:.0e}")


if __name__ == "__main__":
    main()
