"""MMDetection's steps. It starts from a float picture on the device, so it reads and quantizes nothing."""

import logging
import runpy
from functools import partial

import torch

from benchmarks.speed.timing import STILL, WHITE, make_frames, measure


def run(peer_file, recipe, setting, classes, weights_file, jobs):
    """Leaves its weights in `weights_file`, so that both sides meet the same proposals and candidates."""
    logging.disable(logging.WARNING)
    peer, device = runpy.run_path(peer_file), setting.device
    torch.manual_seed(0)
    model = peer["build"](recipe["detector"], recipe["backbone"], classes)
    torch.save(model.state_dict(), weights_file)
    if "frozen_stages" in recipe["config"]:
        model.backbone.requires_grad_(True).frozen_stages = recipe["config"]["frozen_stages"]
    layout = torch.channels_last if setting.channels_last else torch.contiguous_format
    model.to(device, memory_format=layout).train()
    gamma = torch.ones((), device=device, requires_grad=True)
    weights = [gamma, *(weight for weight in model.parameters() if weight.requires_grad)]
    sgd = partial(torch.optim.SGD, momentum=recipe["momentum"])
    kind = sgd if recipe["optimizer"] == "sgd" else torch.optim.AdamW
    optimizer = kind(weights, lr=STILL, weight_decay=recipe["weight_decay"])
    autocast = partial(torch.autocast, device, torch.float16, enabled=setting.precision == "fp16")
    scaler = torch.amp.GradScaler(device, enabled=setting.precision == "fp16")

    def make_step(job, size):
        counts, boxes, labels = (torch.from_numpy(part).to(device) for part in make_frames(job, size, classes))
        pictures = (counts[:, :3].float() / WHITE).contiguous(memory_format=layout)
        images, targets = (pictures - 0.45) / 0.225, list(zip(boxes, labels, strict=True))

        def train():
            # Where the recipe learns γ, the authors' code too takes gradients back to the picture.
            inputs = (pictures**gamma - 0.45) / 0.225 if recipe["learn_gamma"] else images
            with autocast():
                loss, _ = model.parse_losses(model.loss(inputs, peer["samples"](targets, size)))
            scaler.scale(loss).backward()
            if recipe["clip_gradients"]:
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(weights, recipe["clip_gradients"])
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

        @torch.no_grad()
        def predict():
            with autocast():
                model.predict(images, peer["samples"](targets, size))

        model.train(job.trains).zero_grad()  # a job that ran out of memory leaves gradients
        return train if job.trains else predict

    return [measure(job, partial(make_step, job), setting) for job in jobs]
