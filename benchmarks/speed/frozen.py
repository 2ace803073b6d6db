"""One step of fitting γ through MM-Grounding-DINO Swin-T, built from its default config with random weights."""

from tempfile import TemporaryDirectory

import torch
import transformers as hf
from torchvision.ops import box_convert

from benchmarks.speed.ours import measure_as_commands_run
from benchmarks.speed.timing import STILL, WHITE, make_frames, measure
from rawdet_hf import FrozenDetector, QuantizerSettings
from rawdet_hf.models.frozen.detector import DEFAULT_PROMPT
from rawdet_hf.models.runtime import autocast
from rawdet_hf.training.recipes import load_recipe

# Grounding-DINO expects BERT's ids for its delimiters.
TOKENS = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 1012: ".", **dict(enumerate(DEFAULT_PROMPT, 200))}


def full_size_dino():
    """The detector and its tokenizer. Each decoder layer has heads of its own, as in the released weights."""
    torch.manual_seed(0)
    config = hf.MMGroundingDinoConfig(decoder_bbox_embed_share=False, decoder_cls_embed_share=False)
    tokenizer = hf.BertTokenizer(vocab={TOKENS.get(index, f"[unused{index}]"): index for index in range(1100)})
    return hf.MMGroundingDinoForObjectDetection(config).eval(), tokenizer


def wrap(detector, tokenizer, quantizer, **fields):
    with TemporaryDirectory() as folder:
        for part in (detector.config, hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(), tokenizer)):
            part.save_pretrained(folder)
        detector.name_or_path = folder
        return FrozenDetector.wrap(detector, None, quantizer, **fields)


def run(kind, setting, job):
    detector, tokenizer = full_size_dino()
    if kind == "stock":
        return measure(job, stock_step_maker(detector, tokenizer, setting, job), setting)
    model = wrap(detector, tokenizer, QuantizerSettings("gamma", 4), recompute_activations=kind != "default")
    recipe = load_recipe("frozen", {"learning_rate": STILL})
    return measure_as_commands_run(model.to(setting.device), recipe, setting, job)


def stock_step_maker(detector, tokenizer, setting, job):
    """As transformers' users would write it: its own loss, and no gradient for any weight."""
    device = torch.device(setting.device)
    detector.requires_grad_(False).to(device)
    text = tokenizer([" . ".join(DEFAULT_PROMPT) + " ."] * job.batch, return_tensors="pt").to(device)
    gamma = torch.ones((), device=device, requires_grad=True)
    optimizer = torch.optim.AdamW([gamma], lr=STILL)

    def make_step(size):
        counts, boxes, classes = (torch.from_numpy(p).to(device) for p in make_frames(job, size, len(DEFAULT_PROMPT)))
        pictures = counts[:, :3].float() / WHITE
        shares = box_convert(boxes / boxes.new_tensor(size[::-1] * 2), "xyxy", "cxcywh")
        labels = [{"boxes": own, "class_labels": names} for own, names in zip(shares, classes, strict=True)]

        def step():
            with autocast(device, setting.precision):
                loss = detector(pixel_values=(pictures**gamma - 0.45) / 0.225, labels=labels, **text).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    return make_step
