"""The predictor that a command's options ask for."""

from collections.abc import Sequence

from rawdet_hf.inference.options import PredictorOptions, QuantizerOptions
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.inference.tiling import TiledPredictor
from rawdet_hf.models.frozen.detector import DEFAULT_BASE_MODEL
from rawdet_hf.models.loading import load_detector, reconfigure
from rawdet_hf.models.runtime import choose_device


def load_predictor(
    options: PredictorOptions,
    source: str | None,
    class_names: Sequence[str] | None = None,
    protocol: str = "calibrated",
) -> Predictor:
    """A loaded model that is on an accelerator runs there, unless the options name a device."""
    device = choose_device(options.device)
    model, processor = load_detector(source or DEFAULT_BASE_MODEL, class_names, protocol)
    processor = reconfigure(model, processor, options.short_side, **options.values_of(QuantizerOptions))
    if options.device or model.device.type == "cpu":
        model.to(device)
    plain = Predictor(model, processor, options.precision, options.batch_size)
    return TiledPredictor(plain, *options.tiling) if options.tiling else plain
