"""What a model folder or Hub id says that it holds, before anything heavy is imported."""

import json
from pathlib import Path
from typing import Any

RAW_BACKBONE = "rawdet_backbone"


def peek_config(source: str) -> dict[str, Any]:
    """Its config.json. Empty if there is none to read: whatever loads the model then names the cause."""
    try:
        if Path(source).exists():
            file = Path(source) / "config.json"
        else:
            from huggingface_hub import hf_hub_download

            file = Path(hf_hub_download(source, "config.json"))
        config = json.loads(file.read_bytes())
    except Exception:  # the HTTP library, and so its errors, differ between releases of huggingface_hub
        return {}
    return config if isinstance(config, dict) else {}
