"""The share of a pre-training step that goes to synthesizing RAW.

python benchmarks/pretraining.py [--backbone convnext-t] [--batch-size 16] [--short-side 160] [--device cuda]
"""

import argparse
import statistics
import time

import torch

from rawdet_hf.models.runtime import autocast, choose_precision
from rawdet_hf.training.optimizer import build_optimizer
from rawdet_hf.training.pretraining.distillation import Distillation, new_student
from rawdet_hf.training.pretraining.exposing import exposed
from rawdet_hf.training.pretraining.options import PretrainRecipe
from rawdet_hf.training.pretraining.teachers import TEACHERS, load_teacher
from rawdet_hf.utils.memory import keep_freed_memory
from rawdet_hf.utils.options import choose_device


def seconds(work, device):
    """CPU time on a CPU, so that other processes do not count."""
    if device.type == "cpu":
        start = time.process_time()
        work()
        return time.process_time() - start
    torch.accelerator.synchronize()
    start = time.perf_counter()
    work()
    torch.accelerator.synchronize()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="convnext-t", choices=TEACHERS)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--short-side", type=int, default=160)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device")
    options = parser.parse_args()
    device = choose_device(options.device)
    keep_freed_memory()
    recipe = PretrainRecipe(backbone=options.backbone)
    teacher = load_teacher(TEACHERS[options.backbone]).to(device)
    model = Distillation(new_student(recipe, teacher, ()), teacher, recipe).to(device).train()
    optimizer = build_optimizer(model, recipe)
    shape = (options.batch_size, 3, options.short_side, options.short_side)
    pictures = torch.randint(256, shape, dtype=torch.uint8, device=device)

    def step():
        with autocast(device, choose_precision("auto", device)):
            loss = model(pictures).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    pairs = [
        (seconds(lambda: exposed(pictures / 255, recipe, model.models[0].config), device), seconds(step, device))
        for _ in range(options.repeats)
    ]
    synthesis, whole = map(statistics.median, zip(*pairs, strict=True))
    print(f"synthesis {1000 * synthesis:.1f} ms of a {1000 * whole:.0f} ms step: {synthesis / whole:.1%}")


if __name__ == "__main__":
    main()
