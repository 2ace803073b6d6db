import json
import re
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from datasets import load_dataset
from support.chat import chat_server, completion, problem, save_chat_model, sensible

from rawdet_hf.cli.main import main


@pytest.fixture
def server():
    with chat_server() as server:
        yield server


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes.data, tmp_path / "data")


def words(data, *more, out="out"):
    start = ["describe", "--data", data, "--out", data.parent / out, "--model", "m", "--limit", 2]
    return [str(word) for word in (*start, "--variants", "srgb-half", *more)]


def describe(data, server, *more, out="out"):
    main(words(data, "--endpoint", server.url, *more, out=out))
    return read(data.parent / out / "scores.json")


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def saved(data):
    return load_dataset(str(data), "descriptions", split="test", cache_dir=str(data.parent / "hf")).to_list()


def test_scores_page_and_config_and_a_free_rerun(data, server, scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RAWDET_API_KEY", "made-up-key")
    options = ["--variants", "linear-1bit", "LOG_GAMMA_4bit=0.5", "srgb-matched", "--json", tmp_path / "s.json"]
    main(words(data, "--endpoint", server.url, *options, "--dry-run"))
    assert "10 calls to the describer, 10 new" in capsys.readouterr().err and not server.seen

    scores = describe(data, server, *options)
    assert list(scores) == ["srgb", "linear-1bit", "log-gamma-4bit", "srgb-matched"]
    assert scores == read(tmp_path / "s.json") and sum(seen.picture is not None for seen in server.seen) == 10
    count, ceiling, dark = scores["srgb"]["objects"], scores["srgb"], scores["linear-1bit"]
    assert [ceiling[name] for name in ("described", "regex", "similarity", "detail_level")] == [count, 1, 10, 5]
    assert [dark[name] for name in ("described", "unseen", "bleu", "similarity", "bleu_n")] == [0, count, 0, 2, count]
    assert read(tmp_path / "out/settings.json")["judge_check"] == {"identical": 10, "unrelated": 2}
    assert {seen.headers["authorization"] for seen in server.seen} == {"Bearer made-up-key"}
    assert not any(b"made-up-key" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    server.seen.clear()
    assert describe(data, server, *options) == scores and not server.seen
    describe(data, server, "--limit", 3, "--variants", "linear-1bit", "--judge", "none")
    assert len(server.seen) == 3  # the third frame's reference, ceiling and variant

    shown = set(re.findall(r'src="(.*?)"', (tmp_path / "out/index.html").read_text(encoding="utf-8")))
    assert shown == {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.[jp]*g")}

    rows = saved(data)
    assert len(rows) > count and {(row["source"], row["labelling"]) for row in rows} == {("m", "model-labelled")}
    assert all(row["caption"] == f"A {row['category']} in a street." for row in rows)
    main(["prepare", "rawdet7", str(scenes.download), "--out", str(data), "--configs", "log-2bit"])
    assert saved(data) == rows


def test_a_killed_run_repeats_no_answered_call(data, server):
    stalled, release = threading.Event(), threading.Event()

    def answer_four(seen):
        if len(server.seen) > 4:
            stalled.set()
            release.wait(60)
        return sensible(seen)

    server.answer = answer_four
    options = ["--workers", 1, "--judge", "none"]
    with subprocess.Popen([sys.executable, "-m", "rawdet_hf", *words(data, "--endpoint", server.url, *options)]) as run:
        was_reached = stalled.wait(300)
        run.kill()
    release.set()
    server.seen.clear()
    assert was_reached and describe(data, server, *options)["srgb-half"]["missing"] == 0
    assert len(server.seen) == 6 - 4


def test_unusable_replies_are_missing_and_failed_calls_are_made_later(data, server, tmp_path):
    def troubled(seen):
        return sensible(seen) if seen.picture else completion("They are rather alike.")

    server.answer = lambda seen: problem(429) if 4 <= len(server.seen) <= 5 else troubled(seen)
    with pytest.raises(SystemExit, match=r"2 calls failed.*429"):
        describe(data, server, "--workers", 1, "--retries", 0)
    scores = read(tmp_path / "out/scores.json")
    assert scores["srgb"]["missing"] and scores["srgb"]["bleu_n"] == scores["srgb"]["described"]
    assert scores["srgb"]["similarity"] is None and scores["srgb"]["bleu"] == pytest.approx(1)
    server.answer = troubled
    assert describe(data, server)["srgb"]["missing"] == 0


def test_own_references_replace_the_first_description_and_lose_none(data, server, tmp_path, caplog):
    describe(data, server, "--judge", "none")
    first = read(tmp_path / "out/references.json")[0]
    name = first["file_name"].upper().rpartition(".")[0] + ".JPEG"
    own = [{"file_name": name, "bbox": (np.add(first["bbox"], 1)).tolist(), "caption": "<b>Mine</b> in a street."}]
    own.append({**own[0], "bbox": [0, 0, 1, 1]})
    (tmp_path / "own.json").write_text(json.dumps(own), encoding="utf-8-sig")
    before = saved(data)
    scores = describe(data, server, "--references", tmp_path / "own.json", out="mine")
    assert (scores["srgb"]["objects"], scores["srgb"]["regex"]) == (1, 3 / 6) and "these frames: 1" in caplog.text
    assert "&lt;b&gt;Mine" in (tmp_path / "mine/index.html").read_text(encoding="utf-8")
    *kept, added = saved(data)
    assert kept == before and (added["source"], added["labelling"]) == ("own.json", "user-supplied")
    assert describe(data, server, "--references", "own.json", out="mine") == scores


def test_a_judge_elsewhere_gets_no_picture_and_not_the_describers_key(data, server, monkeypatch):
    monkeypatch.setenv("RAWDET_API_KEY", "made-up-key")
    with chat_server() as other:
        other.answer = lambda _: completion("10")
        describe(data, server, "--judge", "j", "--judge-endpoint", other.url, "--ask", "single")
    assert all(seen.picture.width == seen.picture.height for seen in server.seen)
    assert other.seen and not any(seen.picture or "made-up-key" in str(seen.headers) for seen in other.seen)


def test_a_local_model_is_asked_singly_and_sends_nothing(data, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    main(words(data, "--model", save_chat_model(tmp_path / "tiny"), "--max-tokens", 4, "--judge", "none"))
    settings, scores = read(tmp_path / "out/settings.json"), read(tmp_path / "out/scores.json")
    assert (settings["ask"], settings["describer"], server.seen) == ("single", "tiny", [])
    assert settings["new_calls"] == 2 + 3 * scores["srgb"]["objects"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--variants", "lgo-4bit"], "did you mean 'log-4bit'"),
        (["--variants", "log-gamma-4bit"], "needs a γ"),
        (["--gamma", "0.5"], "applies to the gamma variants"),
        (["--references", "absent.json"], "no such file"),
        (["--key-variable", "made-up-key"], "not the key$"),
        (["--limit", "0"], "1 or more"),
    ],
)
def test_bad_input_is_refused_before_any_call(data, server, more, message):
    with pytest.raises(SystemExit, match=message):
        describe(data, server, *more)
    assert not server.seen and not (data.parent / "out").exists()


def test_a_folder_of_other_results_is_left_alone(data, server):
    (data.parent / "out").mkdir()
    (data.parent / "out/scores.json").write_text("{}")
    with pytest.raises(SystemExit, match="did not write it"):
        describe(data, server)
