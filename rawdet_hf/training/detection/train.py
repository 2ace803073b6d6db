"""Training a detector, or the quantizer of a frozen one."""

from dataclasses import replace
from typing import Any

import numpy as np
from accelerate import Accelerator

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.hub.sensors import recorded_sensors
from rawdet_hf.inference.evaluate import bits_per_frame, check_protocol, predict_dataset, score_dataset
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.models.frozen.detector import FrozenDetector
from rawdet_hf.models.loading import load_detector
from rawdet_hf.models.patches.transformers import recompute_activations
from rawdet_hf.models.runtime import compile_dense_parts
from rawdet_hf.reports.run import History
from rawdet_hf.reports.tables import scores_text
from rawdet_hf.sensor.readouts import READOUT_SETTINGS, settled
from rawdet_hf.training.detection.batches import DetectionBatches
from rawdet_hf.training.detection.build import new_model, processor_for
from rawdet_hf.training.detection.finite_differences import Probed
from rawdet_hf.training.detection.pseudo_labels import needs_self_labels, self_labelled
from rawdet_hf.training.detection.summary import summary
from rawdet_hf.training.devices import launched, precision_of, seed_draws
from rawdet_hf.training.loop import fit
from rawdet_hf.training.options import Recipe, TrainOptions
from rawdet_hf.training.outputs import finish_run, pushing
from rawdet_hf.training.run_folder import RunFolder
from rawdet_hf.training.task import Task
from rawdet_hf.utils.errors import RawDetError, say, show
from rawdet_hf.utils.memory import MORE_MEMORY
from rawdet_hf.utils.options import command


@command(TrainOptions)
def train(options: TrainOptions) -> dict[str, Any]:
    """Runs or resumes a recipe. Keywords override it, and it overrides the defaults that are shown here.

    Args:
        recipe: A name from `recipes()`, or a YAML file.
        data: A folder that `prepare` wrote, or its Hub id.
        out: The run's folder, which holds the trained model in the end.
        model: The detector to freeze or to fine-tune: a folder, a Hub id, or a loaded model, which stays as it is.

    Returns:
        The test split's scores, as `evaluate` gives them. Empty if nothing was scored.

    Example:
        >>> rawdet_hf.train("frozen", data="rawdet7", out="runs/gamma", bits=4)["AP"]
    """
    with pushing(options), launched(options) as accelerator:
        metrics = _train(options, accelerator)
        if accelerator.is_main_process and metrics:
            show(f"{scores_text(metrics)}\nThe model is in {options.out}")
        elif accelerator.is_main_process:
            show(f"The model is in {options.out}, not scored on a test split")
    return metrics


def _train(options: TrainOptions, accelerator: Accelerator) -> dict[str, Any]:
    frames = options.open("train", srgb=options.curve == "srgb")
    info, options = frames.info, _with_readout(options, frames)
    scoring = replace(options, labels=None, class_map={})  # a label file describes one split
    test = scoring.open("test", srgb=options.curve == "srgb") if options.score and info.splits.get("test") else None
    for dataset in filter(None, (frames, test)):
        dataset.check_gives(str(options.readout))
    unlabelled = needs_self_labels(frames, options)
    training, held_out = _split(frames, replace(options, keep_empty=True) if unlabelled else options)
    run = RunFolder(options, Recipe, training.fingerprint(), training.checksums())
    if run.is_trained:
        return _score_again(run, test, training, accelerator)

    seed_draws(options.seed, accelerator.device)
    sensors = sorted({labels.sensor for labels in training.labels if labels.sensor})
    with accelerator.local_main_process_first():  # one download
        model = new_model(options, info.class_names, info.protocol, sensors)
    check_protocol(model.config.protocol, frames)
    model.config.sensors = recorded_sensors(training.levels(), info.cameras) or None
    if options.compile:
        compile_dense_parts(model)
    processor = processor_for(model, options, info.protocol, len(info.class_names))
    stays_as_it_is = options.detector == "frozen" and not isinstance(model, FrozenDetector)  # one of ours
    predictor = Predictor(model.to(accelerator.device), processor, precision_of(accelerator))
    predictor.memory_remedy = MORE_MEMORY
    if unlabelled:
        training = self_labelled(training, predictor, options, accelerator)
    if accelerator.is_main_process:
        say(summary(options, model, processor, frames, training, held_out))
    batches = DetectionBatches(training, processor, options, accelerator)
    task = Task(model, batches.steps, batches, batches.largest, training_mode=not stays_as_it_is)
    task.has_several_divisors = model.has_several_divisors
    if options.probe and all(n.startswith("quantizer.") for n, w in model.named_parameters() if w.requires_grad):
        task.model = Probed(model)
    elif isinstance(model, FrozenDetector) and not model.config.recompute_activations:
        task.recompute = lambda: recompute_activations(model.stock)
    if held_out is not None:
        task.validations = options.validations
        task.validate = lambda history: _validate(predictor, held_out, history, accelerator, run)

    history = fit(task, options, accelerator, run)
    if accelerator.is_main_process:
        run.write_model(model, processor)
    return _finish(run, predictor, history, test, training, accelerator)


def _with_readout(options: TrainOptions, frames: FrameDataset) -> TrainOptions:
    """The data's, unless one was asked for. That of a built-in recipe yields where the data cannot give it."""
    if options.readout and (options.stated & {*READOUT_SETTINGS} or frames.gives(options.readout)):
        return options
    return replace(options, **settled({"readout": frames.info.readout}))


def _score_again(
    run: RunFolder, test: FrameDataset | None, training: FrameDataset, accelerator: Accelerator
) -> dict[str, Any]:
    """A finished run's scores stand while they are of this test split, and of the model that its folder holds now."""
    if test is None:
        return {}
    model, processor = load_detector(run.path)
    predictor = Predictor(model.to(accelerator.device), processor, precision_of(accelerator))
    metrics = run.scores_of(data_checksum=test.checksum(), model_checksum=predictor.checksum())
    accelerator.wait_for_everyone()  # all have read before one writes
    if metrics is None and accelerator.is_main_process:
        say(f"{run.path} is trained, and has no scores of its model on this test split yet")
    return metrics or _finish(run, predictor, run.read_history(), test, training, accelerator)


def _finish(
    run: RunFolder,
    predictor: Predictor,
    history: History,
    test: FrameDataset | None,
    training: FrameDataset,
    accelerator: Accelerator,
) -> dict[str, Any]:
    metrics, scored = {}, None
    if test is not None:
        scored = test, predict_dataset(predictor, test, accelerator)
        metrics = score_dataset(predictor, *scored)
        metrics["settings"].update(split="test", model_checksum=predictor.checksum())
    run.bits_per_frame = bits_per_frame(predictor, training)
    finish_run(run, predictor.model, history, metrics, accelerator, training, scored)
    return metrics


def _split(frames: FrameDataset, options: TrainOptions) -> tuple[FrameDataset, FrameDataset | None]:
    """The frames to train on, and those held out. Tiles of one frame overlap, so they stay together."""
    names = sorted({labels.file_name for labels in frames.labels})
    count = max(1, round(options.holdout * len(names))) if options.holdout else 0
    held = {names[index] for index in np.random.default_rng(options.seed).permutation(len(names))[:count]}
    kept = [
        index
        for index, labels in enumerate(frames.labels)
        if labels.file_name not in held and (options.keep_empty or not labels.is_crowd.all())
    ]
    if not kept:
        raise RawDetError(
            f"{options.data} has no training frame with a box left; check --holdout, --sensors and --labels"
        )
    held_out = [index for index, labels in enumerate(frames.labels) if labels.file_name in held]
    return frames.subset(kept), frames.subset(held_out) if held_out else None


def _validate(
    predictor: Predictor, held_out: FrameDataset, history: History, accelerator: Accelerator, run: RunFolder
) -> dict[str, float]:
    precision = score_dataset(predictor, held_out, predict_dataset(predictor, held_out, accelerator))["AP"] or 0.0
    if accelerator.is_main_process and precision > max(row.get("held_out/AP", -1) for row in history):
        run.write_model(predictor.model, predictor.processor, "best")
    return {"held_out/AP": precision}
