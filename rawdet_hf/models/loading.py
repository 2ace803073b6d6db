"""A model and its processor from a name: one of our folders or Hub ids, or any stock detector, wrapped frozen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForObjectDetection, PreTrainedModel

from rawdet_hf.hub.config import PROCESSOR_FILE, class_names_of, find_config, label_fields
from rawdet_hf.models import auto  # noqa: F401  (registers our configs)
from rawdet_hf.models.base import RawDetector, RawDetectorConfig, borrowed, change_quantizer, load_every_weight
from rawdet_hf.models.frozen.detector import FrozenDetector
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.sensor.readouts import Readout
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Loaded


def read_config(source: str | Path, **hub: Any) -> Any:
    if isinstance(source, Loaded):
        if not isinstance(source.model, PreTrainedModel):
            raise RawDetError(f"{source} is no transformers model; pass what `from_pretrained` gave, without a wrapper")
        return source.model.config
    if Path(source).exists():
        find_config(source, hub.get("subfolder", ""))
    try:
        return AutoConfig.from_pretrained(source, trust_remote_code=False, **hub)
    except RawDetError as error:
        raise RawDetError(f"{source}: {error}") from None
    except (OSError, ValueError, TypeError, AttributeError, StrictDataclassError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split()).rstrip(".")
        remedy = (
            "correct its config.json, and save it as UTF-8"
            if Path(source).is_dir()
            else "give a model folder or a Hub id"
        )
        raise RawDetError(f"cannot load the model {source}: {cause}; {remedy}") from None


@contextmanager
def naming_damage(source: str | Path, remedy: str = "copy or download it again") -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, UnicodeError) as error:
        cause = str(error).partition("\n")[0].split(". ")[0].rstrip(".")
        raise RawDetError(f"cannot load the model {source} ({cause}); {remedy}") from None


def load_detector(
    source: str | Path,
    class_names: Sequence[str] | None = None,
    protocol: str = "calibrated",
    readout: Readout | None = None,
) -> tuple[RawDetector, RawDetImageProcessor]:
    """`protocol` and `readout` are the data's, for a model that has none of its own."""
    model = load_model(source, class_names, protocol)
    return model, load_processor(source, model, readout)


def load_model(source: str | Path, class_names: Sequence[str] | None, protocol: str) -> Any:
    """`class_names` reach frozen detectors, which can take any. `protocol` reaches stock ones, which have none.

    The weights are float32 however they were saved, since `--precision` chooses what a command computes in. A `Loaded`
    model is only borrowed.
    """
    config, loaded = read_config(source), getattr(source, "model", None)
    with naming_damage(source):
        if not isinstance(config, RawDetectorConfig):
            return FrozenDetector.wrap(loaded or source, class_names, protocol=protocol, dtype=torch.float32)
        model = borrowed(loaded) if loaded else load_every_weight(AutoModelForObjectDetection, source, dtype="float32")
    if isinstance(model, FrozenDetector) and class_names is not None and list(class_names) != class_names_of(config):
        model.config.update(label_fields(class_names))
        model.attach(model.stock.detector)
    return model.float().eval()


def load_processor(source: str | Path, model: RawDetector, readout: Readout | None = None) -> RawDetImageProcessor:
    """A loaded model has that of the folder that it came from, and one that was built in Python the default."""
    config, name = model.config, source.model.name_or_path if isinstance(source, Loaded) else source
    if not (name and isinstance(read_config(source), RawDetectorConfig)):
        return default_processor(model, readout)
    with naming_damage(name, f"it needs the {PROCESSOR_FILE} that its processor saves, in UTF-8"):
        return RawDetImageProcessor.from_pretrained(name).changed(num_labels=config.num_labels)


def default_processor(model: RawDetector, readout: Readout | None = None) -> RawDetImageProcessor:
    config, divisor = model.config, 1 if isinstance(model, FrozenDetector) else 32
    return RawDetImageProcessor(
        size_divisor=divisor, protocol=config.protocol, num_labels=config.num_labels, readout=readout
    )


def reconfigure(
    model: RawDetector,
    processor: RawDetImageProcessor,
    short_side: int | None = None,
    readout: str | None = None,
    **changes: Any,
) -> RawDetImageProcessor:
    """Changes the quantizer settings that are not None (`bits="none"` unquantizes); gives a processor to match."""
    changes = {name: None if value == "none" else value for name, value in changes.items() if value is not None}
    if changes:
        change_quantizer(model, **changes)
    processor = processor.changed(srgb=model.quantizer.settings.curve == "srgb", readout=readout)
    return processor if short_side is None else processor.changed(short_side=short_side)
