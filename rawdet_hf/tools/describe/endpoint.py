"""A model behind an OpenAI-compatible endpoint, as describer or judge."""

import base64
import io
import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec
import openai
from PIL import Image

from rawdet_hf.tools.describe.calls import Request
from rawdet_hf.tools.describe.options import DescribeOptions, checked_address
from rawdet_hf.tools.describe.replies import Reply
from rawdet_hf.utils.errors import RawDetError

MAX_PNG_BYTES = 10 << 20  # services take about 20 MB a request, and base64 adds a third
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_FILTERED = ("content_filter", "content_policy_violation")
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")  # found in the finish reasons of failures


class _Part(msgspec.Struct):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


class _Message(msgspec.Struct):
    content: str | list[_Part | str] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Completion(msgspec.Struct):
    choices: list[_Choice] | None = None
    error: Any = None


class EndpointBackend:
    batch_size = 1

    def __init__(self, model: str, url: str, key_variable: str | None, options: DescribeOptions) -> None:
        self.name, self.workers, self._max_tokens = model, options.workers, options.max_tokens
        self._url = checked_address(url)
        self._key = os.environ.get(key_variable or "", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise RawDetError("the API key holds a character that no key has; set its variable again")
        self.identity = f"endpoint {self._url} {model} {options.max_tokens}"
        # Left to itself, the client would take its address, key and account from OPENAI_* and follow redirects.
        self._client = openai.OpenAI(
            base_url=self._url,
            api_key=self._key or "none",
            default_headers={
                "Authorization": f"Bearer {self._key or 'none'}",
                **dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit),  # type: ignore[arg-type]
            },
            timeout=options.timeout,
            max_retries=options.retries,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, trust_env=urlsplit(self._url).hostname not in _THIS_MACHINE
            ),
        )

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Request) -> Reply:
        """The client waits and tries again after rate limits, time-outs and server errors."""
        content: Any = request.prompt
        if request.picture:
            picture = {"type": "image_url", "image_url": {"url": _data_url(request.picture)}}
            content = [picture, {"type": "text", "text": request.prompt}]
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.name,
                messages=[{"role": "user", "content": content}],
                temperature=openai.omit if request.temperature is None else request.temperature,
                max_completion_tokens=self._max_tokens or openai.omit,
            )
            return self._reply(msgspec.json.decode(response.content, type=_Completion))
        except msgspec.DecodeError:
            return Reply("the answer is no chat completion (does --endpoint end in /v1?)", "failed")
        except openai.APITimeoutError:
            return Reply("no answer in time (see --timeout)", "failed")
        except openai.APIConnectionError as error:
            return Reply(f"no connection to {self._url} ({self._quote(error.__cause__)})", "failed")
        except openai.APIStatusError as error:
            status, said = error.status_code, f"HTTP {error.status_code} ({self._quote(error.message)})"
            if error.code in _FILTERED:
                return Reply("", "refused")
            if status in (401, 403):
                remedy = "put its key in RAWDET_API_KEY, or name the key's variable with --key-variable"
                raise RawDetError(f"{self._url} answered {said}; {remedy}") from None
            if status < 400 or status in (404, 405):
                raise RawDetError(f"{self._url} answered {said}; check the address and the model's name") from None
            return Reply(said + " (see --workers)" * (status == 429), "failed")

    def _reply(self, completion: _Completion) -> Reply:
        """Some providers report a failure with HTTP 200. Taken for a refusal or an answer, it would be stored."""
        choice = completion.choices[0] if completion.choices else _Choice()
        reason, error = (choice.finish_reason or "").lower(), completion.error or choice.error
        text, refusal = _words(choice.message or _Message())
        if reason.startswith(_FILTERED) or (isinstance(error, dict) and error.get("code") in _FILTERED):
            return Reply(refusal, "refused")
        if error or any(word in reason for word in _BROKEN_OFF):
            return Reply(f"the server reports a failure ({self._quote(error or reason)})", "failed")
        if not (reason or text or refusal):
            return Reply("the answer holds no reply (does --endpoint end in /v1?)", "failed")
        if reason in ("length", "max_tokens"):
            return Reply(text or "", "cut off")
        return Reply(refusal, "refused") if refusal or text is None else Reply(text)

    def _quote(self, said: object) -> str:
        """Some servers repeat the key in their errors."""
        return " ".join((str(said).replace(self._key, "[key]") if self._key else str(said)).split())[:300]


def _words(message: _Message) -> tuple[str | None, str]:
    """The text and the refusal. Parts of other kinds, such as thoughts, are left out."""
    if not isinstance(message.content, list):
        return message.content, message.refusal or ""
    parts = [_Part(text=part) if isinstance(part, str) else part for part in message.content]
    texts = [part.text for part in parts if part.type in ("text", "output_text") and part.text is not None]
    return "".join(texts) if texts else None, message.refusal or "".join(part.refusal or "" for part in parts)


def _data_url(picture: Image.Image) -> str:
    """Lossless where it fits, since JPEG would smooth the very steps that quantizing leaves."""
    content, kind = io.BytesIO(), "png"
    if picture.width * picture.height <= MAX_PNG_BYTES:
        picture.save(content, kind, compress_level=3)
    if not 0 < content.tell() <= MAX_PNG_BYTES:
        content, kind = io.BytesIO(), "jpeg"
        picture.save(content, kind, quality=92)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
