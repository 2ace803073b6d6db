"""Our steps: training from counts on the device, and prediction from a frame on the host to boxes on the host."""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from benchmarks.speed.timing import BLACK, STILL, WHITE, make_frames, measure
from rawdet_hf import RawDetImageProcessor, RawFrame, folded_weights, keep_freed_memory
from rawdet_hf.data.collate import batch_frames, batch_labels
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.models.runtime import autocast, compile_dense_parts
from rawdet_hf.tools.mmdet.weights import build_detector
from rawdet_hf.training.detection.build import quantizer_settings
from rawdet_hf.training.optimizer import build_optimizer
from rawdet_hf.training.recipes import load_recipe


def run(name, setting, classes, weights_file, jobs):
    recipe = load_recipe(name, {"learning_rate": STILL})

    def time_job(job):
        weights, quantizer = torch.load(weights_file), asdict(quantizer_settings(recipe))
        model = build_detector(recipe.detector, weights, quantizer=quantizer, **recipe.config).to(setting.device)
        del weights
        if setting.compiled and job.trains:
            compile_dense_parts(model)
        elif setting.compiled:
            model.compile(mode="reduce-overhead", dynamic=False)
        return measure_as_commands_run(model, recipe, setting, job)

    return [time_job(job) for job in jobs]


def measure_as_commands_run(model, recipe, setting, job):
    keep_freed_memory()
    with folded_weights():
        return measure(job, step_maker(model, recipe, setting, job), setting)


def step_maker(model, recipe, setting, job):
    predictor = Predictor(model.train(job.trains), RawDetImageProcessor(), setting.precision)
    optimizer = build_optimizer(model, recipe)
    scaler = torch.amp.GradScaler(setting.device, enabled=predictor.precision == "fp16")

    def train(inputs):
        with autocast(model.device, predictor.precision):
            loss = model(**inputs).loss
        scaler.scale(loss).backward()
        assert loss.isfinite()  # the loop reads it too
        if recipe.clip_gradients:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip_gradients)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    def make_step(size):
        counts, boxes, classes = make_frames(job, size, model.config.num_labels)
        frames = [RawFrame(planes, np.full(4, BLACK), WHITE, size, is_mosaic=False) for planes in counts]
        if not job.trains:
            return partial(predictor, frames)
        inputs = {**batch_frames(frames, 32), "labels": batch_labels(frames, boxes, classes)}
        return partial(train, {name: tensor.to(model.device) for name, tensor in inputs.items()})

    return make_step
