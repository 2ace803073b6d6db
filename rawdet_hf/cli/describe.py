"""Measure how much of each object a language model can still describe after quantization."""

import os
import sys
from dataclasses import MISSING, asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rawdet_hf.data.options import DataOptions
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_json_target, check_writable
from rawdet_hf.utils.options import DeviceOptions, from_values, option, require_positive

if TYPE_CHECKING:
    from rawdet_hf.tools.describe.calls import Backend
    from rawdet_hf.tools.describe.frames import Pictures

SAME = "same"
KEY_VARIABLE = "RAWDET_API_KEY"
MAX_WORKERS, MAX_MARKS = 256, 999


@dataclass(frozen=True, kw_only=True)
class Options(DeviceOptions, DataOptions):
    model: str = option(MISSING, "the describer: a folder or Hub id, or its name at --endpoint", metavar="M")
    out: Path = option(MISSING, "the folder for replies, scores, plot and page; a rerun resumes it", metavar="DIR")
    variants: tuple[str, ...] = option(
        (), "srgb-half, srgb-matched, CURVE-Nbit, or CURVE-Nbit=γ (default: the paper's)", metavar="NAME"
    )
    gamma: str | None = option(None, "γ of the gamma variants, or the run that learned it", metavar="NUMBER|RUN")
    limit: int | None = option(500, "test frames, drawn by lot", metavar="N")
    seed: int = option(0, "of that lot", metavar="N")
    max_marks: int = option(40, "objects in a frame; where it has more, they are drawn by lot", metavar="N")
    references: str | None = option(None, "your own captions, or a source of those in the dataset", metavar="F|SOURCE")
    ask: Literal["list", "single"] | None = option(
        None, "all marks at once, or a crop of each (default: list, unless a local model cannot follow one)"
    )
    judge: str | None = option(SAME, "the model that rates captions", metavar="M|same|none")
    endpoint: str | None = option(None, "send the pictures to this OpenAI-compatible address", metavar="URL")
    judge_endpoint: str | None = option(SAME, "none runs the judge on this machine", metavar="URL|same|none")
    key_variable: str = option(KEY_VARIABLE, "the environment variable that holds the endpoint's key", metavar="NAME")
    judge_key_variable: str | None = option(None, "likewise, for a judge at another address", metavar="NAME")
    temperature: float | None = option(None, "of the describer (default: the endpoint's own; 0.5 here)", metavar="T")
    judge_temperature: float | None = option(0.0, "none for a model that takes no temperature", metavar="T|none")
    max_tokens: int | None = option(None, "of a reply (default: the endpoint's own; 64 an object here)", metavar="N")
    workers: int = option(8, "calls to an endpoint at once", metavar="N")
    timeout: float = option(300.0, "seconds to wait for an endpoint's reply", metavar="S")
    retries: int = option(6, "of a call that met a rate limit, a time-out or a server error", metavar="N")
    batch_size: int = option(8, "calls to a local model at once", metavar="N")
    dry_run: bool = option(False, "draw the marks and count the calls, but make none")
    json: Path | None = option(None, "also write the scores to this file", metavar="F")

    def __post_init__(self) -> None:
        require_positive(self, "limit", "max_marks", "max_tokens", "workers", "timeout", "batch_size")
        ranges = {"workers": MAX_WORKERS, "max_marks": MAX_MARKS, "retries": 100, "timeout": 86400}
        for name, most in (ranges | {"temperature": 2, "judge_temperature": 2}).items():
            if (value := getattr(self, name)) is not None and not 0 <= value <= most:
                raise RawDetError(f"--{name.replace('_', '-')} cannot be {value}; the range is 0 to {most}")
        for variable in {self.key_variable, self.judge_key_variable} - {KEY_VARIABLE, None}:
            if not os.environ.get(str(variable)):  # its name is not repeated, since it may be the key itself
                raise RawDetError("a --key-variable is not set; give the name of an environment variable, not the key")

    def backends(self) -> "tuple[Backend, Backend | None]":
        describer = self._backend(self.model, self.endpoint, self.key_variable, needs_sight=True)
        if self.judge is None:
            return describer, None
        model = self.model if self.judge == SAME else self.judge
        endpoint = self.endpoint if self.judge_endpoint == SAME else self.judge_endpoint
        if (model, endpoint, self.judge_key_variable) == (self.model, self.endpoint, None):
            return describer, describer
        # One service's key never goes to another.
        shared_key = self.key_variable if self.endpoint in (endpoint, None) else None
        return describer, self._backend(model, endpoint, self.judge_key_variable or shared_key, needs_sight=False)

    def pictures(self) -> "Pictures":
        from rawdet_hf.data.storage.descriptions import read_descriptions
        from rawdet_hf.tools.describe.frames import Pictures, choose_frames
        from rawdet_hf.tools.describe.variants import FULL, HALF, choose_variants

        whole = replace(self, limit=None)
        srgb, raw = whole.open("test", srgb=True), None
        if srgb.info.tiling:
            raise RawDetError(f"{self.data} is cut into tiles, and `describe` needs whole frames; use another --form")
        variants = choose_variants(self.variants, self.gamma, srgb.info)
        if set(variants) - {FULL, HALF}:
            raw = whole.open("test")
            in_both = {labels.image_id for labels in raw.labels}
            srgb = srgb.subset(place for place, labels in enumerate(srgb.labels) if labels.image_id in in_both)
        references = None if self.references is None else read_descriptions(self.references, self.data)
        frames = choose_frames(srgb, self.limit or len(srgb), self.seed, self.max_marks, references)
        return Pictures(frames, variants, srgb, raw)

    def _backend(self, model: str, endpoint: str | None, key_variable: str | None, needs_sight: bool) -> "Backend":
        if endpoint is None:
            from rawdet_hf.tools.describe.local import LocalBackend

            hardware: dict[str, Any] = {name: getattr(self, name) for name in ("device", "precision", "batch_size")}
            return LocalBackend(model, needs_sight=needs_sight, max_tokens=self.max_tokens, **hardware)
        _require("openai")
        from rawdet_hf.tools.describe.endpoint import EndpointBackend

        limits = {name: getattr(self, name) for name in ("workers", "timeout", "retries", "max_tokens")}
        return EndpointBackend(model, endpoint, key_variable=key_variable, **limits)


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    check_json_target(options.json)
    check_writable(options.out / "scores.json")
    _require("sacrebleu")

    from rawdet_hf.tools.describe import run as track
    from rawdet_hf.tools.describe.asking import Describer, Judge
    from rawdet_hf.tools.describe.calls import open_caller
    from rawdet_hf.tools.describe.results import CALLS_FILE, check_folder, write_results

    check_folder(options.out)
    pictures = options.pictures()
    describing, judging = options.backends()
    with open_caller(options.out / CALLS_FILE) as caller:
        digests, scales = track.mark_pictures(pictures, options.out)
        describer = Describer(describing, caller, pictures, digests, options.temperature, options.ask or "list")
        judge = Judge(judging, caller, options.judge_temperature) if judging else None
        if options.ask is None and options.endpoint is None:
            if options.dry_run:
                track.announce(replace(describer, asking="single"), None)
            else:
                describer = track.choose_asking(describer)
        track.announce(describer, judge)
        if options.dry_run:
            return
        objects = track.collect_captions(describer)
        track.score_captions(objects, judge)
        recorded = ("seed", "max_marks", "temperature", "judge_temperature", "max_tokens")
        settings = {name: value for name, value in asdict(options).items() if name in recorded} | {"scales": scales}
        write_results(options.out, options.json, options.data, objects, describer, judge, settings)
    if caller.failures:
        last = [*caller.failures.values()][-1].text
        sys.exit(f"rawdet: {len(caller.failures):,} calls failed, the last with: {last}; run this again to make them")


def _require(package: str) -> None:
    if not find_spec(package):
        raise RawDetError(f"`describe` needs {package}; run `pip install 'rawdet-hf[describe]'`")
