"""What model cards and dataset cards share: the sources' terms, users' text as text, and respect for edits."""

import html
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

CARD_FILE = "README.md"
_THIS_FOLDER = 'source = os.path.abspath(".")  # this folder, or its Hub id'  # `load_dataset` cannot take "."
_SEAL = "\n<!-- Written by rawdet-hf, which stops rewriting this card once it is edited. {:08x} -->\n"


@dataclass(frozen=True)
class PublishedDataset:
    name: str
    paper: str
    arxiv: str
    frames: str  # as the paper gives them
    licence: str  # the Hub's identifier
    terms: str
    labels: str


PUBLISHED = {
    "aodraw": PublishedDataset(
        name="AODRaw",
        paper="Towards RAW Object Detection in Diverse Conditions",
        arxiv="2411.15678",
        frames="5,445 training and 2,340 test frames",
        licence="cc-by-nc-sa-4.0",
        terms="AODRaw, and weights made from it, are for non-commercial use only. Its authors name both "
        "CC BY-NC-SA 4.0 and CC BY-NC 4.0; this card takes the stricter.",
        labels="AODRaw's boxes are its authors' own.",
    ),
    "rawdet7": PublishedDataset(
        name="RAWDet-7",
        paper="RAWDet-7: A Multi-Scenario Benchmark for Object Detection and Description on Quantized RAW Images",
        arxiv="2602.03760",
        frames="24,864 training and 7,688 test frames",
        licence="unknown",
        terms="We know of no licence for RAWDet-7. Its frames come from PASCAL RAW, NOD, Zurich and RAOD, and NOD's "
        "labels declare CC BY-NC-SA 2.0. Treat it as non-commercial, and check those sources' terms before sharing.",
        labels="RAWDet-7's boxes are model-labelled: Grounding DINO 1.5 Pro drew them on the sRGB pictures, "
        "and a score against them measures agreement with that model.",
    ),
}


def published_among(names: Iterable[str]) -> list[PublishedDataset]:
    """The strictest licence comes first."""
    names = set(names)
    return [dataset for name, dataset in PUBLISHED.items() if name in names]


def card_text(template: str, **values: Any) -> str:
    """Every value is escaped, unless the template marks it `safe`."""
    return _templates().get_template(template).render(this_folder=Markup(_THIS_FOLDER), **values)


def as_text(value: Any) -> str:
    """Markdown that shows `value` as it is, on one line: no tag, link, emphasis, formula or table cell comes of it."""
    text = html.escape(" ".join(str(value).split()), quote=False)
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub(r":(?=//)|(?<=www)\.|@", lambda found: f"&#{ord(found[0])};", text, flags=re.IGNORECASE)


def sealed(card: str) -> bytes:
    return (card + _SEAL.format(zlib.crc32(card.encode()))).encode()


def unsealed(content: bytes) -> str:
    return re.sub(_SEAL.replace("{:08x}", r"\w{8}"), "", content.decode(errors="replace").replace("\r\n", "\n"))


def is_edited(content: bytes) -> bool:
    content = content.replace(b"\r\n", b"\n")  # git may have changed the line ends
    return bool(content.strip()) and content != sealed(unsealed(content))


def addressed_to(content: bytes, repo_id: str) -> bytes:
    """The card with its example loading from the Hub."""
    example = rf"(?s)import os\s+((?:(?!```).)*){re.escape(_THIS_FOLDER)}"
    addressed = re.sub(example.encode(), rf'\1source = "{repo_id}"'.encode(), content)
    return addressed if is_edited(content) else sealed(unsealed(addressed))


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("rawdet_hf"),
        finalize=lambda value: value if isinstance(value, Markup) else as_text(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
