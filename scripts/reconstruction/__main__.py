"""Trains the reconstruction of the `auto` curve, whose weights ship in the package.

    python -m scripts.reconstruction PHOTOS/train.json --out rawdet_hf/frontends/auto/reconstruction.safetensors

It first learns from pixels alone, which is quick, and then also from the maps of an ImageNet ResNet-18. Those keep
the texture that a loss on pixels would smooth away, and that detectors rely on.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from tqdm import trange

from rawdet_hf.frontends.auto.network import Network
from rawdet_hf.frontends.auto.reconstruction import Reconstruction
from rawdet_hf.frontends.quantizer import Quantizer
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.models.base import IMAGENET_MEAN, IMAGENET_STD
from rawdet_hf.models.runtime import autocast, choose_precision
from rawdet_hf.sensor.demosaic import interpolate
from rawdet_hf.utils.memory import keep_freed_memory
from scripts.reconstruction.pictures import free_photos, training_pictures
from scripts.reconstruction.sensors import draw_example

DEPTHS = (1, 2, 2, 2, 2, 3, 4, 4, 4, 4, 4, 6, 8, None)
CRITIC = "resnet18.a1_in1k"
MAP_WEIGHT = 0.2
STRENGTH = 0.75  # of the correction that is kept; a detector finds more in a trace of noise than in a smoothed picture
CROP, BATCH = 64, 8


def new_network() -> Network:
    """It starts as bilinear demosaicing, with no change after it."""
    network, colours = Network(), torch.zeros(4, 4, 10, 10)
    impulses = torch.zeros(4, 4, 5, 5)
    impulses[range(4), range(4), 2, 2] = 1
    interpolate(impulses, "RGGB", colours[:, 0], colours[:, 1], colours[:, 3])
    colours[:, 2] = colours[:, 1]
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight, 1), layer.bias.zero_()
        network.interpolation.weight[:] = nn.PixelUnshuffle(2)(colours)[..., 1:4, 1:4].flip(2, 3).transpose(0, 1)
        network.edges[-1].weight.zero_(), network.synthesis.weight.zero_()
    return network


class Critic(nn.Module):
    """B: how far the maps of two pictures are apart, at strides 4 and 8."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.resnet = timm.create_model(CRITIC, pretrained, features_only=True, out_indices=(1, 2)).eval()
        for part in list(self.resnet.modules()):
            for conv, norm in (("conv1", "bn1"), ("conv2", "bn2")):
                if hasattr(part, norm):
                    setattr(part, conv, fuse_conv_bn_eval(getattr(part, conv), getattr(part, norm)))
                    setattr(part, norm, nn.Identity())
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, pictures: Tensor, targets: Tensor) -> Tensor:
        mean, deviation = (torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
        found, wanted = (self.resnet((batch - mean) / deviation) for batch in (pictures, targets))
        distances = (
            (one - other).float().square().mean((1, 2, 3)) / other.float().var()
            for one, other in zip(found, wanted, strict=True)
        )
        return sum((distance + 1e-8).sqrt() for distance in distances)


def pixel_loss(pictures: Tensor, targets: Tensor) -> Tensor:
    """B. The errors of whole patches count too, or colours would fade."""
    errors = pictures - targets
    terms = errors, errors.diff(dim=2) / 4, errors.diff(dim=3) / 4, 2 * nn.functional.avg_pool2d(errors, 4)
    return sum(term.abs().mean((1, 2, 3)) for term in terms)


def train(network: Network, pictures: list[np.ndarray], steps: int, rate: float, critic: Critic | None) -> None:
    random, cpu = np.random.default_rng(torch.randint(2**31, ()).item()), torch.device("cpu")
    reconstruction = Reconstruction(network.to(memory_format=torch.channels_last))
    quantizer, precision = Quantizer(QuantizerSettings("gamma", gamma=1 / 2.2)), choose_precision("auto", cpu)
    quantizer.reconstruction = reconstruction
    quantizer.requires_grad_(False), network.requires_grad_()
    optimizer, mean = torch.optim.AdamW(network.parameters(), rate, (0.9, 0.99), weight_decay=0.01, fused=True), 0.0
    for step in (progress := trange(steps, desc="Maps" if critic else "Pixels", mininterval=30)):
        optimizer.param_groups[0]["lr"] = rate * min(1, (step + 1) / 200) * (1 + math.cos(math.pi * step / steps)) / 2
        quantizer.settings = QuantizerSettings("auto", random.choice(DEPTHS))
        batch, clean = draw_example(pictures, BATCH, CROP, random)
        targets = reconstruction.finished(clean, batch, lift=torch.zeros(()))
        with autocast(cpu, precision):
            found = quantizer(batch)
            loss = pixel_loss(found, targets) + (MAP_WEIGHT * critic(found, targets) if critic else 0)
        loss = (loss + 0.02).log().mean()  # a clean frame's small errors matter as much as a dark one's large ones
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2)
        optimizer.step(), optimizer.zero_grad()
        mean += (loss.item() - mean) / min(step + 1, 1000)
        progress.set_postfix(loss=f"{mean:.4f}", refresh=False)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, help="a COCO file with licences, beside its `images` folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pixel-steps", type=int, default=8_000)
    parser.add_argument("--map-steps", type=int, default=52_000)
    parser.add_argument("--generated", type=int, default=40, help="pictures beside the photos")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    torch.manual_seed(options.seed)
    photos, credits = free_photos(options.labels)
    pictures, network = training_pictures(photos, options.generated, np.random.default_rng(options.seed)), new_network()
    for steps, rate, has_critic in ((options.pixel_steps, 2e-3, False), (options.map_steps, 1.2e-3, True)):
        if steps:
            train(network, pictures, steps, rate, Critic(pretrained=True) if has_critic else None)
            weights = {name: weight.contiguous() for name, weight in network.state_dict().items()}
            weights |= {name: STRENGTH * weight for name, weight in weights.items() if name.startswith("synthesis.")}
            save_file(weights, options.out, {"photos": "\n".join(credits)})


if __name__ == "__main__":
    keep_freed_memory()
    main()
