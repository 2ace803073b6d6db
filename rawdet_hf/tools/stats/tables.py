"""A dataset's statistics as plain-text tables."""

from itertools import islice
from statistics import median
from typing import Any

from rawdet_hf.reports.tables import aligned, printable

_BRIGHTNESS_HEADS = {"raw": "median stops", "srgb": "median grey"}
_LISTED_RESOLUTIONS = 4


def statistics_tables(statistics: dict[str, Any]) -> str:
    sections = [_headline(statistics), _class_table(statistics), _group_table(statistics)]
    sections.append("\n".join(f"{count:,} {printable(note)}" for note, count in statistics["notes"].items() if count))
    return "\n\n".join(filter(None, sections))


def _headline(statistics: dict[str, Any]) -> str:
    line = (
        f"{statistics['images']:,} images ({statistics['empty_images']:,} with no box), {statistics['boxes']:,} boxes "
        f"({statistics['crowd_boxes']:,} crowds), {statistics['ignored_regions']:,} ignored regions"
    )
    resolutions = statistics["resolutions"]
    listed = [f"{size} ({count:,})" for size, count in islice(resolutions.items(), _LISTED_RESOLUTIONS)]
    if len(resolutions) > len(listed):
        listed.append(f"{len(resolutions) - len(listed):,} more")
    return f"{line}\nimage sizes: {', '.join(listed) or 'not given'}"


def _class_table(statistics: dict[str, Any]) -> str:
    counts, shapes = statistics["per_class"], statistics["class_shapes"]
    rows = [
        [
            name,
            f"{counts[name]:,}",
            f"{shape['images']:,}",
            f"{shape['boxes_per_image']:.2f}",
            f"{shape['mean_height']:.0f} × {shape['mean_width']:.0f}",
            f"{shape['mean_aspect_ratio']:.3f}",
        ]
        for name, shape in sorted(shapes.items(), key=lambda item: -counts[item[0]])
    ]
    table = aligned(["class", "boxes", "images", "per image", "mean H × W", "mean W / H"], rows)
    return table + (f"\nclasses with no box: {len(counts) - len(shapes)}" if len(counts) > len(shapes) else "")


def _group_table(statistics: dict[str, Any]) -> str:
    groups = {"all": statistics}
    for kind in ("split", "sensor", "tag", "condition"):
        members = statistics[f"per_{kind}"]
        repeats_tags = kind == "condition" and members.keys() == statistics["per_tag"].keys()
        if not repeats_tags and not (kind == "split" and len(members) == 1):
            groups |= {f"{kind} {name}": group for name, group in members.items()}
    configs = list(statistics["brightness"])
    rows = [
        [
            name,
            f"{group['images']:,}",
            f"{group['boxes']:,}",
            f"{group['boxes_per_image']:.2f}",
            *(f"{count / max(1, group['boxes']):.0%}" for count in group["box_sizes"].values()),
            *(f"{median(values):.1f}" if (values := group["brightness"].get(config)) else "-" for config in configs),
        ]
        for name, group in groups.items()
    ]
    heads = ["group", "images", "boxes", "per image", *statistics["box_sizes"], *map(_BRIGHTNESS_HEADS.get, configs)]
    return aligned(heads, rows)
