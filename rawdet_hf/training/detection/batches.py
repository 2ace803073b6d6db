"""Training batches for a detector: shuffled, grouped by orientation, resized and flipped."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from accelerate import Accelerator
from torch import Tensor

from rawdet_hf.data.collate import batch_labels, pinned
from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.data.sampler import PlannedBatch, steps_per_epoch
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.resizing import SHORT_SIDES, fitted_size, flip_frame
from rawdet_hf.training.detection.mosaic import Example, Mixer, canvas_size
from rawdet_hf.training.devices import device_of, share_of_plan
from rawdet_hf.training.options import TrainOptions
from rawdet_hf.training.task import Batch
from rawdet_hf.utils.threads import default_workers, prefetched


class DetectionBatches:
    def __init__(
        self, dataset: FrameDataset, processor: RawDetImageProcessor, options: TrainOptions, accelerator: Accelerator
    ) -> None:
        self.dataset, self.processor, self.options, self.accelerator = dataset, processor, options, accelerator
        self.portrait = [int(labels.size[0] > labels.size[1]) for labels in dataset.labels]
        epoch = steps_per_epoch(self.portrait, options.batch_size)
        self.steps = options.steps or max(1, round(options.epochs * epoch))
        self.mixer, self.device = Mixer(dataset.labels, options), device_of(accelerator)

    def __call__(self, start: int) -> Iterator[Batch]:
        options, processes = self.options, self.accelerator.num_processes
        plan = share_of_plan(self.portrait, self.steps, start, options, self.accelerator)
        mixed_steps = round(self.steps * (1 - options.plain_share)) if options.mosaic or options.mixup else 0
        jobs = ((planned, step < mixed_steps) for step, planned in enumerate(plan, start))
        return prefetched(lambda job: self._load(*job), jobs, options.workers or default_workers(processes))

    def largest(self, count: int) -> Batch:
        """`count` frames of noise, of the largest padded size and with the most boxes that a step can meet."""
        options, labels, random = self.options, self.dataset.labels, np.random.default_rng(0)
        sizes = [fitted_size(entry.size, options.short_side, self.processor.max_long_side) for entry in labels]
        sizes += [canvas_size(options.short_side, options, entry.size) for entry in labels if options.mosaic]
        kinds = np.resize(self.portrait, len(sizes))  # a batch has one orientation
        height, width = max((np.array(sizes)[kinds == kind].max(0).tolist() for kind in set(kinds)), key=math.prod)
        joined = (4 if options.mosaic else 1) + bool(options.mixup)
        objects = np.resize(sorted(((~entry.is_crowd).sum() for entry in labels), reverse=True), joined).sum()
        boxes = np.sort(random.random((objects, 2, 2)), 1).reshape(-1, 4) * [width, height, width, height]
        enlarged = (height // 2, width // 2), (height, width)  # which costs a pass more
        planes = random.random((4, height, width), np.float32)
        frame = RawFrame(planes, np.zeros(4), 1.0, (height, width), sampling=enlarged)
        if self.processor.readout == "full" and not self.processor.srgb:
            sides = np.array([stored.size for stored in self.dataset.stored_planes()])
            largest = np.maximum(np.sort(sides).max(0)[:: -1 if height > width else 1], (height, width))
            planes = random.random((4, *largest), np.float32)
            frame = RawFrame(planes, np.zeros(4), 1.0, (height, width), picture_size=(height, width))
        return Batch(self._inputs([Example(frame, boxes, np.zeros(objects))] * count), ["noise"] * count)

    def _load(self, planned: PlannedBatch, mixes: bool) -> Batch:
        random, short_side = np.random.default_rng(planned.seed), planned.short_side or self.options.short_side
        load = partial(self._example, short_side, mixes)
        if mixes:
            examples = [self.mixer(index, load, short_side, random) for index in planned.indices]
        else:
            examples = [load(index, 1, random.random() < self.options.flip) for index in planned.indices]
        names = [self.dataset.labels[index].file_name for index in planned.indices]
        return Batch(pinned(self._inputs(examples), self.device), names)

    def _inputs(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        frames, boxes, classes = zip(*examples, strict=True)
        return {**self.processor.batch(frames), "labels": batch_labels(frames, boxes, classes)}

    def _example(self, short_side: int, mixes: bool, index: int, scale: float, flip: bool) -> Example:
        sample, processor = self.dataset[index], self.processor
        if scale != 1:
            short_side = int(np.clip(short_side * scale, SHORT_SIDES[0], SHORT_SIDES[-1]))
            processor = processor.changed(short_side=short_side)
        frame, kept = sample.frame, ~sample.labels.is_crowd
        boxes = sample.labels.boxes[kept]
        if mixes and processor.readout in ("bin", "full"):  # the host could not demosaic or average a mixture's parts
            is_small = frame.planes.shape[1] < fitted_size(frame.size, short_side, processor.max_long_side)[0]
            processor = processor.changed(readout="blend" if is_small else "bin")
        if flip:
            frame, width = flip_frame(frame), frame.size[1]
            boxes = boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
        return Example(processor.fit(frame, short_side), boxes, sample.labels.classes[kept])
