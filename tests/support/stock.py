"""Tiny stock transformers detectors with random weights, saved as their real ones are."""

import string

import torch
import transformers as hf

LABELS = ["N/A", "person", "bicycle", "car", "chair", "bus", "train", "truck"]
SMALL = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def _save(folder, model_class, config, *others):
    torch.manual_seed(0)
    model = model_class(config)
    for name, value in model.state_dict().items():  # some layers start at zero, which would hide the picture
        if name.endswith("weight") and value.ndim > 1:
            value.normal_(std=value[0].numel() ** -0.5)
        elif name.endswith(("running_var", "normalization.weight")):
            value.uniform_(0.5, 1.5)
        elif name.endswith("running_mean"):
            value.normal_(std=0.1)
    for part in (model, *others):
        part.save_pretrained(folder)
    return folder


def save_detr(folder, kind="Detr", processor=None, **fields):
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, out_indices=[2, 3, 4])
    fields = {**SMALL, "num_queries": 12, "id2label": dict(enumerate(LABELS)), **fields}
    config = getattr(hf, f"{kind}Config")(backbone_config=backbone, **fields)
    return _save(folder, getattr(hf, f"{kind}ForObjectDetection"), config, processor or hf.DetrImageProcessor())


def save_yolos(folder):
    config = hf.YolosConfig(**TEXT, image_size=[64, 64], num_detection_tokens=12, id2label=dict(enumerate(LABELS)))
    return _save(folder, hf.YolosForObjectDetection, config, hf.YolosImageProcessor())


def bert_tokenizer():
    """Spells words letter by letter. Grounding-DINO expects BERT's ids for its delimiters."""
    vocabulary = [f"[unused{index}]" for index in range(1100)]
    fixed = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase + string.digits]
    for index, token in {**fixed, **dict(enumerate(letters, 200))}.items():
        vocabulary[index] = token
    return hf.BertTokenizer(vocab={token: index for index, token in enumerate(vocabulary)})


def save_grounding_dino(folder):
    backbone = hf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=4, out_indices=[2, 3, 4])
    text = hf.BertConfig(vocab_size=1100, **TEXT)
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    heads |= {"decoder_bbox_embed_share": False, "decoder_cls_embed_share": False}  # as in the real one
    config = hf.MMGroundingDinoConfig(backbone_config=backbone, text_config=text, num_queries=12, **SMALL, **heads)
    processor = hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(), bert_tokenizer())
    return _save(folder, hf.MMGroundingDinoForObjectDetection, config, processor)


def save_owl(folder, kind="Owlv2"):
    text, vision = {**TEXT, "vocab_size": 1100}, {**TEXT, "image_size": 64, "patch_size": 16}
    config = getattr(hf, f"{kind}Config")(text_config=text, vision_config=vision, projection_dim=32)
    processor = getattr(hf, f"{kind}ImageProcessor")()
    return _save(folder, getattr(hf, f"{kind}ForObjectDetection"), config, processor, bert_tokenizer())


_SQUARE = {"size": {"height": 64, "width": 64}, "do_normalize": False}
KINDS = {
    "softmax": save_detr,
    "sigmoid": lambda folder: save_detr(folder, "DeformableDetr"),
    "fixed size": lambda folder: save_detr(folder, processor=hf.RTDetrImageProcessor(**_SQUARE)),
    "no mask": save_yolos,
    "grounding": save_grounding_dino,
    "owlv2": save_owl,
    "owlvit": lambda folder: save_owl(folder, "OwlViT"),
}
