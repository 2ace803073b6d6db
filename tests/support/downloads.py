"""Tiny downloads of known counts, in the layouts of RAWDet-7, AODRaw and users' own data."""

import json
import zlib

import numpy as np
from PIL import Image

from rawdet_hf import PrepareOptions, open_dataset, prepare
from rawdet_hf.sensor.dng import write_dng

SIZE = (48, 64)
# folder: short name, stem, RAW and sRGB extension, bits, black, white
SENSORS = {
    "PASCAL_RAW": ("praw", "2014_00000{}", ".nef", ".jpg", 12, 0, 3880),
    "RAW_NOD_NIKON": ("nikon", "DSC_000{}", ".NEF", ".JPG", 14, 600, 15520),
    "RAW_NOD_SONY": ("sony", "DSC0000{}", ".ARW", ".JPG", 14, 800, 16300),
    "ZURICH": ("zurich", "{}", ".png", ".jpg", 10, 0, 1023),
    "RAOD": ("raod", "night-0000{}", ".raw", ".png", 24, 0, 2**24 - 1),
}
RAWDET7_BOXES = [
    {"class_name": "car", "bbox": [10, 8, 30, 20], "score": [0.93]},
    {"class_name": "person", "bbox": [40, 10, 50, 40], "score": 0.8},
    {"class_name": "bus", "bbox": [1, 1, 9, 9], "score": [0.41]},
]


def new_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_json(path, value):
    new_file(path).write_text(json.dumps(value))
    return path


def random_counts(size, bits=14, seed=0):
    """Even on a log scale, so that every code occurs; with both extremes."""
    counts = (2 ** np.random.default_rng(seed).uniform(0, bits, size)).astype(np.uint32)
    counts[20:22, 20:22], counts[22:24, 20:22] = 2**bits - 1, 0
    return counts


def write_picture(path, size=SIZE, orientation=1):
    exif = Image.Exif()
    exif[274] = orientation
    Image.new("RGB", size[::-1], (200, 120, 40)).save(new_file(path), exif=exif)


def write_camera_file(path, size=SIZE, seed=0, **layout):
    mosaic = random_counts(size, seed=seed)
    write_dng(new_file(path), mosaic, **{"white_level": 16383, "black_level": 512} | layout)
    return mosaic


def write_rawdet7(root, frames=1, border=0, seed=0):
    """`frames` of each sensor in each split. Cameras' mosaics exceed the labelled picture by `border` on all sides."""
    mosaics = {}
    for split, first in (("train", 0), ("val", frames)):
        for folder, (_, pattern, raw_suffix, srgb_suffix, bits, black, white) in SENSORS.items():
            for number in range(first, first + frames):
                stem, margin = pattern.format(number), 0 if folder in ("ZURICH", "RAOD") else 2 * border
                mosaic = random_counts((SIZE[0] + margin, SIZE[1] + margin), bits, seed + len(mosaics))
                raw = new_file(root / "combined_raw" / split / folder / (stem + raw_suffix))
                if folder == "RAOD":
                    mosaic.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].tofile(raw)
                elif folder == "ZURICH":
                    Image.fromarray(mosaic.astype(np.uint16)).save(raw)
                else:
                    write_dng(raw, mosaic, white_level=white, black_level=black)
                write_picture(root / "combined_sRGB" / split / folder / (stem + srgb_suffix))
                write_frame_labels(root, split, folder, stem + srgb_suffix, RAWDET7_BOXES)
                mosaics[raw.name] = mosaic
    return mosaics


def write_frame_labels(root, split, folder, name, boxes, size=SIZE):
    record = {"image_path": f"/elsewhere/{name}", "img_height": size[0], "img_width": size[1], "annotations": boxes}
    write_json(root / "annotations_normal_json" / split / folder / f"{name.rpartition('.')[0]}.json", record)


def coco(images, categories=("car",)):
    """From {file name: (size, [(class name, xywh, other fields), …], other fields)}."""
    document = {"images": [], "annotations": []}
    document["categories"] = [{"id": number, "name": name} for number, name in enumerate(categories)]
    for number, (name, (size, boxes, *fields)) in enumerate(images.items()):
        document["images"].append(
            {"id": number, "file_name": name, "height": size[0], "width": size[1]} | dict(*fields)
        )
        document["annotations"] += [
            {"image_id": number, "category_id": categories.index(label), "bbox": box} | dict(*others)
            for label, box, *others in boxes
        ]
    return document


def prepared(kind, source, out=None, **options):
    options.setdefault("configs", ("raw",))
    return prepare(PrepareOptions(kind, source, out or source.with_name("out"), **options))


def split_quads(mosaic, sites=((0, 0), (0, 1), (1, 0), (1, 1))):
    return np.stack([mosaic[row::2, column::2] for row, column in sites])


CAR = (SIZE, [("car", [10, 8, 20, 12])])


def write_own(root, seed=0, **splits):
    """A COCO folder with these frames in each split, each with one car."""
    for split, names in splits.items():
        for name in names:
            write_camera_file(root / name, seed=seed + zlib.crc32(name.encode()))
        write_json(root / f"{split}.json", coco(dict.fromkeys(names, CAR)))
    return root


def voc(name, size, objects):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    body = "".join(
        f"<object><name>{label}</name><difficult>{hard}</difficult><bndbox>{corners.format(*box)}</bndbox></object>"
        for label, box, hard in objects
    )
    size = f"<size><height>{size[0]}</height><width>{size[1]}</width></size>"
    return f"<annotation><filename>{name}</filename>{size}{body}</annotation>"


def frames_in(folder, config="raw"):
    """Each frame's pixels and boxes, by its split and name."""
    datasets = (open_dataset(folder, split, config=config) for split in read_info(folder)["splits"])
    samples = ((frames.split, frames[index]) for frames in datasets for index in range(len(frames)))
    return {(split, s.labels.file_name): (s.frame.planes.tobytes(), s.labels.boxes.tolist()) for split, s in samples}


def read_info(folder):
    return json.loads((folder / "rawdet.json").read_bytes())


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zero(file, start, length=512):
    content = bytearray(file.read_bytes())
    content[start : start + length] = bytes(len(content[start : start + length]))
    file.write_bytes(content)
