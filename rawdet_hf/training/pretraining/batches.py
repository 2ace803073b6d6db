"""Training batches for pre-training: shuffled, cropped and augmented sRGB pictures."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np
import torch
from accelerate import Accelerator

from rawdet_hf.data.collate import pinned
from rawdet_hf.training.devices import device_of, share_of_plan
from rawdet_hf.training.pretraining.crops import erase, rand_augment, random_crop, read_planes
from rawdet_hf.training.pretraining.images import NO_CLASS, Picture, PictureSet, PictureStream
from rawdet_hf.training.pretraining.options import PretrainOptions
from rawdet_hf.training.task import Batch
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.threads import default_workers, prefetched

Job = tuple[list[Picture], int]  # and the seed of their crops


class PictureBatches:
    """`classes` gives the student's class for each of the set's, and is None where labels are not learned."""

    def __init__(
        self, pictures: PictureSet, classes: Sequence[int] | None, options: PretrainOptions, accelerator: Accelerator
    ) -> None:
        self.pictures, self.classes, self.options, self.accelerator = pictures, classes, options, accelerator
        self.share, self.device = options.batch_size // accelerator.num_processes, device_of(accelerator)
        self.pass_multiple = 2 if options.mixup or options.cutmix else 1
        if (size := self.share // options.accumulation) % self.pass_multiple:
            raise RawDetError(f"mixing takes pictures in pairs, but a pass has {size}; change --batch-size")
        if not (options.steps or pictures.size):
            raise RawDetError(f"{options.data} does not state its size, so it has no epochs; give --steps")
        self.steps = options.steps or max(1, round(options.epochs * -(-(pictures.size or 0) // options.batch_size)))

    def __call__(self, start: int) -> Iterator[Batch]:
        train, workers = self.pictures.train, self.options.workers or default_workers(self.accelerator.num_processes)
        jobs = self._streamed(train, start) if isinstance(train, PictureStream) else self._planned(train, start)
        return prefetched(self._load, jobs, workers)

    def largest(self, count: int) -> Batch:
        """All crops have one size, so any `count` of them are the largest."""
        side = self.options.short_side
        inputs = {"pictures": torch.full((1, 3, side, side), 128, dtype=torch.uint8).expand(count, -1, -1, -1)}
        if self.classes is not None:
            inputs["labels"] = torch.zeros(count, dtype=torch.long)
        return Batch(inputs, ["grey"] * count)

    def _planned(self, pictures: Sequence[Picture], start: int) -> Iterator[Job]:
        plan = share_of_plan([0] * len(pictures), self.steps, start, self.options, self.accelerator)
        return (([pictures[index] for index in batch.indices], batch.seed) for batch in plan)

    def _streamed(self, stream: PictureStream, start: int) -> Iterator[Job]:
        """Skipping would download all that was seen again, so a resumed run shuffles afresh."""
        seed, rank = self.options.seed + start, self.accelerator.process_index
        pictures = stream.shuffled(seed, rank, self.accelerator.num_processes)
        rng = np.random.default_rng([seed, rank])
        for _ in range(start, self.steps):
            yield list(islice(pictures, self.share)), int(rng.integers(2**62))

    def _load(self, job: Job) -> Batch:
        pictures, rng = job[0], np.random.default_rng(job[1])
        usable = [picture for picture in pictures if self.classes is None or picture.label != NO_CLASS]
        crops = [(self._crop(planes, rng), p.label) for p in usable if (planes := read_planes(p)) is not None]
        if not crops:
            raise RawDetError(f"a whole batch is damaged or lacks labels, from {pictures[0].name} on; repair the set")
        images, labels = zip(*islice(cycle(crops), len(pictures)), strict=True)  # repeats stand in for the unusable
        inputs = {"pictures": torch.from_numpy(np.stack([image.transpose(2, 0, 1) for image in images])).contiguous()}
        if self.classes is not None:
            inputs["labels"] = torch.tensor([self.classes[label] for label in labels])
        return Batch(pinned(inputs, self.device), [picture.name for picture in pictures])

    def _crop(self, planes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        options = self.options
        if rng.random() < options.flip:
            planes = planes[..., ::-1]
        crop = random_crop(planes, options.short_side, options.min_area, rng)
        pixels = np.array(rand_augment(crop, options.rand_augment, rng) if options.rand_augment else crop)
        if rng.random() < options.erase:
            erase(pixels, rng)
        return pixels
