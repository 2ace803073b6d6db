"""A transformers chat model on this machine, as describer or judge."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
)

from rawdet_hf.models.base import borrowed
from rawdet_hf.models.frozen.stock import pin
from rawdet_hf.models.loading import read_config
from rawdet_hf.models.runtime import DTYPES, choose_precision
from rawdet_hf.models.saving.provenance import weights_checksum
from rawdet_hf.tools.describe.calls import Request
from rawdet_hf.tools.describe.options import DescribeOptions
from rawdet_hf.tools.describe.replies import Reply
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.memory import naming_memory
from rawdet_hf.utils.options import choose_device

DEFAULT_TEMPERATURE = 0.5  # at 0 the second description would copy the first, and the ceiling would say nothing


class LocalBackend:
    """Loads its weights at the first call, so a run whose replies are all kept never does."""

    workers = 1

    def __init__(self, source: str, needs_sight: bool, options: DescribeOptions) -> None:
        try:
            kind = type(read_config(source))
        except RawDetError as error:
            raise RawDetError(f"{error} For a model that a server runs, name the server with --endpoint.") from None
        self._sees = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if not self._sees and (needs_sight or kind not in MODEL_FOR_CAUSAL_LM_MAPPING):
            raise RawDetError(
                f"{source} is a {kind.model_type} model, which cannot {'describe' if needs_sight else 'chat'}; "
                "choose an image-text-to-text model, such as HuggingFaceTB/SmolVLM-256M-Instruct"
            )
        self._device = choose_device(options.device)
        self._precision = choose_precision(options.precision, self._device)
        self._loaded = getattr(source, "model", None)
        if self._loaded and not self._loaded.name_or_path:
            raise RawDetError(f"{source} has no folder that holds its processor; save both, and load it from there")
        self._source, self._revision = pin(self._loaded.name_or_path if self._loaded else source)
        self._max_tokens, self.batch_size = options.max_tokens, options.batch_size
        self.name = self._source if self._revision else Path(self._source).name  # a user's paths stay private
        files = ((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(Path(source).glob("*.*")))
        version = weights_checksum(self._loaded) if self._loaded else self._revision or list(files)
        self.identity = f"local {self.name} {version} {self._precision} {options.max_tokens}"

    @torch.inference_mode()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        settings: dict[str, Any] = {"padding": True}
        if self._sees:
            if requests[0].is_crop and hasattr(self._processor.image_processor, "do_image_splitting"):
                settings["do_image_splitting"] = False  # a crop fits one tile, which costs a seventeenth
            settings = {"processor_kwargs": settings}
        inputs = self._processor.apply_chat_template(
            [self._conversation(request) for request in requests],
            add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt", **settings,
        ).to(self._device)  # fmt: skip
        inputs = {name: value.to(self._model.dtype) if _is_float(value) else value for name, value in inputs.items()}
        limits = [self._max_tokens or request.reply_tokens for request in requests]
        with naming_memory(f"in {self.name}", "lower --batch-size and run this again"):
            tokens = self._model.generate(
                **inputs,
                max_new_tokens=max(limits),
                do_sample=False,
                num_beams=1,
                logits_processor=[_SeededSampling(requests)],
                pad_token_id=self._tokenizer.pad_token_id,
            )
        start = 1 if self._model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        ends = self._model.generation_config.eos_token_id
        ends = set(ends if isinstance(ends, list) else [ends])
        rows = [row[:limit] for row, limit in zip(tokens[:, start:].tolist(), limits, strict=True)]
        return [
            Reply(self._tokenizer.decode(row, skip_special_tokens=True), "complete" if ends & set(row) else "cut off")
            for row in rows
        ]

    def _conversation(self, request: Request) -> list[dict[str, Any]]:
        # A class name or a caption that spells a control token must stay text.
        text = self._control_tokens.sub(lambda token: f"{token[0][0]} {token[0][1:]}", request.prompt)
        pictures = [{"type": "image", "image": request.picture}] if request.picture else []
        return [{"role": "user", "content": [*pictures, {"type": "text", "text": text}] if self._sees else text}]

    @cached_property
    def _processor(self) -> Any:
        auto_class = AutoProcessor if self._sees else AutoTokenizer
        try:
            processor = auto_class.from_pretrained(self._source, revision=self._revision, trust_remote_code=False)
        except (ImportError, ValueError) as error:  # some processors need a package of their own
            raise RawDetError(f"cannot load the processor of {self.name}: {error}") from None
        if not processor.chat_template:
            raise RawDetError(f"{self.name} has no chat template; choose an instruction-tuned model")
        tokenizer = processor.tokenizer if self._sees else processor
        tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
        return processor

    @property
    def _tokenizer(self) -> Any:
        return self._processor.tokenizer if self._sees else self._processor

    @cached_property
    def _control_tokens(self) -> re.Pattern[str]:
        tokens = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile("|".join(map(re.escape, tokens)) or "(?!)")

    @cached_property
    def _model(self) -> Any:
        if self._loaded:
            return borrowed(self._loaded).to(self._device, DTYPES[self._precision]).eval()
        auto_class = AutoModelForImageTextToText if self._sees else AutoModelForCausalLM
        model = auto_class.from_pretrained(
            self._source, revision=self._revision, dtype=DTYPES[self._precision], trust_remote_code=False
        )
        return model.to(self._device).eval()


class _SeededSampling:
    """Gumbel noise, which turns greedy decoding into sampling. Each row has its own seed, whatever its batch."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.generators = [torch.Generator().manual_seed(request.seed) for request in requests]
        temperatures = [DEFAULT_TEMPERATURE if r.temperature is None else r.temperature for r in requests]
        self.temperatures = torch.tensor(temperatures)[:, None]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if not self.temperatures.any():
            return scores
        uniform = torch.stack([torch.rand(scores.shape[1], generator=generator) for generator in self.generators])
        return scores - (self.temperatures * (-uniform.clamp(min=1e-20).log()).log()).to(scores.device)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
