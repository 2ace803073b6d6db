import threading

import numpy as np
import pytest
from PIL import Image
from support.chat import chat_server, completion, problem

from rawdet_hf.tools.describe.calls import MAX_FAILURES_IN_A_ROW, Call, open_caller
from rawdet_hf.tools.describe.endpoint import EndpointBackend
from rawdet_hf.tools.describe.options import DescribeOptions
from rawdet_hf.tools.describe.replies import Reply
from rawdet_hf.utils.errors import RawDetError


def backend_at(model, url, key_variable=None, **limits):
    return EndpointBackend(model, url, key_variable, DescribeOptions(model=model, data="data", out="out", **limits))


@pytest.fixture
def server():
    with chat_server() as server:
        yield server


def ask(server, picture=None, **settings):
    request = Call("Hello", 8, None, "", picture and (lambda: picture)).request("0")
    return backend_at("m", server.url, **settings).answer([request])[0]


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (completion("1: A car"), "complete"),
        (completion("1: A", "length"), "cut off"),
        (completion(None, "length"), "cut off"),
        (completion(None, refusal="No."), "refused"),
        (completion("1: A", "content_filter"), "refused"),
        ((200, {"choices": [{"finish_reason": "content_filter: OTHER"}]}, {}), "refused"),
        (problem(400, code="content_filter"), "refused"),
        (problem(400), "failed"),
        (problem(429), "failed"),
        (problem(503), "failed"),
        ((200, b"<html>Sign in</html>", {}), "failed"),
        ((200, {"error": "overloaded"}, {}), "failed"),
        (completion("1: A", "error"), "failed"),
        (completion(None, "error"), "failed"),
        (completion("1: A", "abort"), "failed"),
        (completion("", None), "failed"),
        ((200, {"choices": []}, {}), "failed"),
        ((200, {"choices": [{"message": {"content": "1: A"}, "error": {"code": 502}}]}, {}), "failed"),
        ((200, {"choices": [{"message": {"content": ""}}], "error": {"code": 429}}, {}), "failed"),
        (problem(200, code="content_filter"), "refused"),
        (completion([{"type": "refusal", "refusal": "No."}]), "refused"),
        (completion([{"type": "text", "text": "1: A"}], "length"), "cut off"),
    ],
)
def test_how_a_reply_ends(server, answer, ending):
    server.answer = lambda _: answer
    assert ask(server, retries=1).ending == ending


def test_content_in_parts_is_joined_without_the_thoughts(server):
    thought = {"type": "thinking", "text": "1: A bus?", "thinking": [{"type": "text", "text": "Hm."}]}
    server.answer = lambda _: completion([thought, {"type": "text", "text": "1: A "}, {"type": "text", "text": "car"}])
    assert ask(server) == Reply("1: A car")


def test_a_failure_with_status_200_is_quoted_without_the_key(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-key")
    server.answer = lambda seen: problem(200, f"no credit for {seen.headers['authorization']}")
    assert "no credit for Bearer [key]" in ask(server, key_variable="MY_KEY").text


def test_rate_limits_and_server_errors_are_waited_out(server):
    answers = iter([problem(429), problem(500), completion("fine")])
    server.answer = lambda _: next(answers)
    assert ask(server) == Reply("fine")


def test_a_silent_server_times_out(server):
    release = threading.Event()
    server.answer = lambda _: release.wait(20) and completion("late")
    reply = ask(server, timeout=0.05, retries=0)
    release.set()
    assert reply.ending == "failed" and "--timeout" in reply.text


def test_pictures_arrive_without_loss(server):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    ask(server, Image.fromarray(pixels))
    assert np.array_equal(server.seen[0].picture, pixels)


def test_the_environment_and_redirects_lead_nowhere_else(server, monkeypatch):
    with chat_server() as other:
        for name in ("OPENAI_BASE_URL", "http_proxy"):
            monkeypatch.setenv(name, other.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
            monkeypatch.setenv(name, "private")
        server.answer = lambda _: problem(307, Location=f"{other.url}/chat/completions")
        with pytest.raises(RawDetError, match="HTTP 307"):
            ask(server)
        assert not other.seen and "private" not in str(server.seen[0].headers)


def test_a_wrong_key_stops_the_run_and_is_not_repeated(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-key\n")
    server.answer = lambda seen: problem(401, f"bad {seen.headers['authorization']}")
    with pytest.raises(RawDetError, match=r"HTTP 401 .*bad Bearer \[key\]"):
        ask(server, key_variable="MY_KEY")


@pytest.mark.parametrize("form", ["", "{host}/v1", "http://me:word@{host}/v1", "http://{host}/v1?key=word"])
def test_an_address_that_is_none_or_holds_a_key_is_refused(server, form):
    with pytest.raises(RawDetError) as error:
        backend_at("m", form.format(host=f"127.0.0.1:{server.server_port}"))
    assert "word" not in str(error.value)


def test_calls_run_at_once_and_only_failed_ones_are_made_again(server, tmp_path):
    together = threading.Barrier(3, timeout=20)
    answers = {"a": completion("A"), "b": completion(None, refusal="No."), "c": problem(400)}
    server.answer = lambda seen: (together.wait(), answers[seen.prompt])[1]
    backend, calls = backend_at("m", server.url, workers=3), [Call(prompt, 8, 0) for prompt in "abca"]
    with open_caller(tmp_path / "calls") as caller:
        caller.make(backend, calls, "")
        assert [caller.reply(backend, call).ending for call in calls] == ["complete", "refused", "failed", "complete"]
        with pytest.raises(RawDetError, match="another `rawdet describe`"), open_caller(tmp_path / "calls"):
            pass
    with open_caller(tmp_path / "calls") as caller:
        assert [call.prompt for call in caller.new(backend, calls).values()] == ["c"]
        assert len(caller.new(backend_at("another", server.url), calls)) == 3


def test_a_server_that_always_fails_is_given_up(server, tmp_path):
    server.answer = lambda _: problem(400, "unknown field")
    with open_caller(tmp_path / "calls") as caller, pytest.raises(RawDetError, match=r"in a row.*unknown field"):
        caller.make(backend_at("m", server.url, workers=1), [Call(str(n), 8, 0) for n in range(99)], "")
    assert len(server.seen) == MAX_FAILURES_IN_A_ROW
