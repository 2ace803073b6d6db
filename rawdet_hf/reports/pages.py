"""Self-contained HTML pages: no script, and no file or address that they need."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL.Image import Image

from rawdet_hf.reports.tables import shown, shown_score
from rawdet_hf.utils.files import write_file


def write_page(target: Path, template: str, **values: Any) -> None:
    write_file(target, _templates().get_template(template).render(**values))


def embedded(picture: Figure | Image) -> str:
    """An address that holds the picture itself."""
    content = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(content, format="png", dpi=160)
    else:
        picture.save(content, format="jpeg", quality=85)
    kind = "png" if isinstance(picture, Figure) else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("rawdet_hf"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"shown": shown, "score": shown_score}
    return environment
