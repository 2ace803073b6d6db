"""Pre-training a backbone on simulated RAW."""

from functools import partial
from typing import Any

from accelerate import Accelerator

from rawdet_hf.models.base import load_every_weight
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.training.devices import launched, precision_of, seed_draws
from rawdet_hf.training.loop import fit
from rawdet_hf.training.outputs import finish_run, pushing
from rawdet_hf.training.pretraining.batches import PictureBatches
from rawdet_hf.training.pretraining.distillation import Distillation, new_student
from rawdet_hf.training.pretraining.evaluate import measure_robustness, with_before
from rawdet_hf.training.pretraining.exposing import readout_record
from rawdet_hf.training.pretraining.images import open_pictures
from rawdet_hf.training.pretraining.options import PretrainOptions, PretrainRecipe
from rawdet_hf.training.pretraining.plots import plot_robustness, robustness_table
from rawdet_hf.training.pretraining.teachers import TEACHERS, class_indices, load_teacher
from rawdet_hf.training.run_folder import RunFolder
from rawdet_hf.training.task import Task
from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.options import command


@command(PretrainOptions)
def pretrain(options: PretrainOptions) -> dict[str, Any]:
    """Runs or resumes a pre-training recipe. Keywords override it, and it overrides the defaults that are shown here.

    Args:
        recipe: A backbone, such as "convnext-t" or "paper/swin-t", or a YAML file.
        data: A folder of pictures, with or without classes, or a Hub id.
        out: The run's folder, which holds the backbone in the end.

    Returns:
        Its agreement with the teacher and its accuracy, before and after, and their `robustness` curves.

    Example:
        >>> rawdet_hf.pretrain("r18", data="photos", out="runs/r18-raw", steps=200)["agreement"]
    """
    with pushing(options), launched(options) as accelerator:
        metrics = _pretrain(options, accelerator)
        if accelerator.is_main_process:
            show(robustness_table(metrics))
            show(f"The backbone is in {options.out}; give it to `rawdet train` as --backbone-weights")
    return metrics


def _pretrain(options: PretrainOptions, accelerator: Accelerator) -> dict[str, Any]:
    with accelerator.local_main_process_first():  # one download
        pictures = open_pictures(options.data, options.streaming, options.limit)
    if pictures.size == 0:
        raise RawDetError(f"{options.data} has only pictures that are held out; add some, or give the folder above it")
    run = RunFolder(options, PretrainRecipe, pictures.fingerprint, [pictures.checksum("train")])
    scored = {"data_checksum": f"{pictures.checksum('held_out')} {options.eval_crops} {precision_of(accelerator)}"}
    if run.is_trained and (metrics := run.scores_of(**scored)):
        return metrics

    with accelerator.local_main_process_first():
        teacher = load_teacher(options.teacher or TEACHERS[options.backbone], options.backbone).to(accelerator.device)
    seed_draws(options.seed, accelerator.device)
    student = new_student(options, teacher, pictures.class_names).to(accelerator.device)
    classes = class_indices(pictures.class_names, student.config) if options.label_weight else None
    batches = PictureBatches(pictures, classes, options, accelerator)

    measure = partial(measure_robustness, student, teacher, pictures, precision_of(accelerator), options.eval_crops)
    before = measure(accelerator)
    if run.is_trained:
        student.load_state_dict(load_every_weight(type(student), run.path).state_dict())
        history = run.read_history()
    else:
        model = Distillation(student, teacher, options)
        task = Task(model, batches.steps, batches, batches.largest, pass_multiple=batches.pass_multiple)
        history = fit(task, options, accelerator, run)
        if accelerator.is_main_process:
            run.write_model(student, _processor(options))
    metrics = with_before(measure(accelerator), before)
    metrics["settings"] = {"short_side": options.short_side, **readout_record(student.config, options.bits), **scored}
    run.bits_per_frame = metrics["settings"]["bits_per_frame"]
    if accelerator.is_main_process:
        plot_robustness(metrics["robustness"], run.path / "robustness.png")
    run.settings["teacher"] = teacher.config.teacher
    finish_run(run, student, history, metrics, accelerator)
    return metrics


def _processor(options: PretrainOptions) -> RawDetImageProcessor:
    return RawDetImageProcessor(
        short_side=options.short_side,
        max_long_side=2 * options.short_side,
        readout=options.own_readout,
        size_divisor=1,  # padding would enter the pooled feature
    )
