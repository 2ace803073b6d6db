"""Clean pictures to learn from: photos whose licence allows it, and generated ones."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# CC BY, no known restrictions, and works of the US government. Share-alike would bind the weights.
FREE_LICENCES = ("creativecommons.org/licenses/by/", "flickr.com/commons/usage", "usa.gov/copyright")
SIDE = 384


def free_photos(labels: Path) -> tuple[list[Image.Image], list[str]]:
    """The photos of a COCO file, from the `images` folder beside it, and the credit of each."""
    document = json.loads(labels.read_bytes())
    licences = {entry["id"]: entry["url"] for entry in document["licenses"]}
    free = [entry for entry in document["images"] if any(url in licences[entry["license"]] for url in FREE_LICENCES)]
    photos = [Image.open(labels.parent / "images" / entry["file_name"]).convert("RGB") for entry in free]
    return photos, [f"{entry['flickr_url']} {licences[entry['license']]}" for entry in free]


def dead_leaves(photos: list[Image.Image], random: np.random.Generator) -> Image.Image:
    """Shapes of all sizes that hide one another, which have the edges of natural scenes. Colours are a photo's."""
    palette = np.asarray(photos[random.integers(len(photos))]).reshape(-1, 3)
    picture = Image.new("RGB", (2 * SIDE, 2 * SIDE), "grey")
    draw = ImageDraw.Draw(picture)
    radii = random.uniform(3, 16) / np.sqrt(random.uniform(2e-4, 1, 4000))
    for radius in np.sort(radii)[::-1][np.argsort(np.arange(len(radii)) + random.normal(0, 300, len(radii)))]:
        centre, colour = random.uniform(0, 2 * SIDE, 2), palette[random.integers(len(palette))]
        fill = tuple(random.integers(0, 256, 3) if random.random() < 0.05 else colour)
        kind = random.random()
        if kind < 0.4:
            draw.ellipse([*(centre - radius), *(centre + radius)], fill)
        elif kind < 0.9:
            draw.polygon([tuple(centre + corner) for corner in random.normal(0, radius, (4, 2))], fill)
        else:
            draw.line([*centre, *(centre + random.normal(0, 6 * radius, 2))], fill, int(random.integers(1, 6)))
    return picture.resize((SIDE, SIDE), Image.Resampling.LANCZOS)


def training_pictures(photos: list[Image.Image], generated: int, random: np.random.Generator) -> list[np.ndarray]:
    """uint8 H×W×3. The smaller copies of a photo are sharper, and have lost their JPEG blocks."""
    copies = [
        photo.resize((round(scale * photo.width), round(scale * photo.height)), Image.Resampling.LANCZOS)
        for photo in photos
        for scale in (1.3, 1, 1, 0.8, 0.6)
    ]
    pictures = copies + [dead_leaves(photos, random) for _ in range(generated)]
    return [np.asarray(picture) for picture in pictures if min(picture.size) >= 192]
