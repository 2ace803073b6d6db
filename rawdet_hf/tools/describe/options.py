"""What `describe` can be told."""

import os
from dataclasses import MISSING, dataclass
from importlib.util import find_spec
from typing import Annotated, Literal
from urllib.parse import urlsplit

from rawdet_hf.data.options import DataOptions, Gamma
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_writable
from rawdet_hf.utils.kinds import Count, File, ModelName, OptionalFile, OptionalModel, PathLike, Several, Takes, between
from rawdet_hf.utils.options import DeviceOptions, option
from rawdet_hf.utils.replacing import check_json_target

SAME = "same"
KEY_VARIABLE = "RAWDET_API_KEY"
Temperature = Annotated[float, between(0, 2)]


@dataclass(kw_only=True)
class DescribeOptions(DeviceOptions, DataOptions):
    """Measure how much of each object a language model can still describe after quantization."""

    model: ModelName = option(MISSING, "the describer: a folder or Hub id, or its name at --endpoint", metavar="M")
    out: File = option(MISSING, "the folder for replies, scores, plot and page; a rerun resumes it", metavar="DIR")
    variants: Several[str] = option(
        (), "srgb-half, srgb-matched, CURVE-Nbit, or CURVE-Nbit=γ (default: the paper's)", metavar="NAME"
    )
    gamma: Gamma = option(None, "γ of the gamma variants, or the run that learned it", metavar="NUMBER|RUN")
    limit: Count | None = option(500, "test frames, drawn by lot")
    seed: int = option(0, "of that lot")
    max_marks: Annotated[int, between(1, 999)] = option(
        40, "objects in a frame; where it has more, they are drawn by lot"
    )
    references: Takes[PathLike | None, str | None] = option(
        None, "your own captions, or a source of those in the dataset", metavar="F|SOURCE"
    )
    ask: Literal["list", "single"] | None = option(
        None, "all marks at once, or a crop of each (default: list, unless a local model cannot follow one)"
    )
    judge: OptionalModel = option(SAME, "the model that rates captions", metavar="M|same|none")
    endpoint: str | None = option(None, "send the pictures to this OpenAI-compatible address", metavar="URL")
    judge_endpoint: str | None = option(SAME, "none runs the judge on this machine", metavar="URL|same|none")
    key_variable: str = option(KEY_VARIABLE, "the environment variable that holds the endpoint's key")
    judge_key_variable: str | None = option(None, "likewise, for a judge at another address")
    temperature: Temperature | None = option(None, "of the describer (default: the endpoint's own; 0.5 here)")
    judge_temperature: Temperature | None = option(0.0, "none for a model that takes no temperature", metavar="T|none")
    max_tokens: Count | None = option(None, "of a reply (default: the endpoint's own; 64 an object here)")
    workers: Annotated[int, between(1, 256)] = option(8, "calls to an endpoint at once")
    timeout: Annotated[float, between(0.001, 86400)] = option(
        300.0, "seconds to wait for an endpoint's reply", metavar="S"
    )
    retries: Annotated[int, between(0, 100)] = option(
        6, "of a call that met a rate limit, a time-out or a server error"
    )
    batch_size: Count = option(8, "calls to a local model at once")
    dry_run: bool = option(False, "draw the marks and count the calls, but make none")
    json: OptionalFile = option(None, "also write the scores to this file")

    def check(self) -> None:
        super().check()
        for variable in {self.key_variable, self.judge_key_variable} - {KEY_VARIABLE, None}:
            if not os.environ.get(str(variable)):  # its name is not repeated, since it may be the key itself
                raise RawDetError("a --key-variable is not set; give the name of an environment variable, not the key")
        check_json_target(self.json, "describe")
        check_writable(self.out / "scores.json")
        addresses = {self.endpoint, self.judge_endpoint} - {None, SAME}
        for address in addresses:
            checked_address(str(address))
        for package in ("sacrebleu", "openai") if addresses else ("sacrebleu",):
            if not find_spec(package):
                raise RawDetError(f"`describe` needs {package}; run `pip install 'rawdet-hf[describe]'`")
        self.check_data("test")


def checked_address(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise RawDetError("the endpoint is no web address; write it as in http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise RawDetError("the endpoint's address holds a login or a query; put its key in RAWDET_API_KEY instead")
    return parts.geturl().rstrip("/").removesuffix("/chat/completions")
