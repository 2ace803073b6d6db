"""Random sequences of what users do over weeks. No frame disappears unasked, and no score is stale."""

import json
import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.downloads import SIZE, coco, frames_in, write_camera_file, write_json

import rawdet_hf
from rawdet_hf import RawDetError

SPLITS = st.sampled_from(["train", "test"])
CPU = {"device": "cpu", "precision": "fp32"}
TINY = {"backbone": "test_resnet", "short_side": 64, "batch_size": 2, "steps": 2, **CPU}
CONFIG = {"neck_channels": 16, "score_threshold": 0, "max_detections": 500}


def scores_of(metrics):
    return {name: value for name, value in metrics.items() if name != "settings"} | {
        "of": metrics["settings"]["data_checksum"]
    }


class Work(RuleBasedStateMachine):
    """A command may refuse. What it does not refuse must be right."""

    def __init__(self, root, seen):
        super().__init__()
        self.root, self.seen = Path(mkdtemp(dir=root)), seen
        self.source, self.data, self.run = (self.root / name for name in ("source", "data", "run"))
        self.labels, self.frames, self.count = {"train": {}, "test": {}}, {}, 0

    def write_labels(self):
        for split, boxes in self.labels.items():
            write_json(self.source / f"{split}.json", coco({n: (SIZE, [("car", box)]) for n, box in boxes.items()}))

    def attempt(self, name, call, *arguments, **options):
        try:
            result = call(*arguments, **options)
        except RawDetError:
            self.seen.add(f"{name} refused")
            return None
        self.seen.add(name)
        return result

    @initialize()
    def start(self):
        for split in ("train", "train", "test", "test"):
            self.add(split, prepares=False)
        self.prepare({}, overwrite=False)
        self.train(score=True)
        self.sweep(bits=4)

    @rule(split=SPLITS, prepares=st.booleans())
    def add(self, split, prepares):
        self.count += 1
        write_camera_file(self.source / f"{self.count}.dng", seed=self.count)
        self.labels[split][f"{self.count}.dng"] = [4, 4, 30 + self.count % 9, 30]
        self.write_labels()
        if prepares:
            self.prepare({}, overwrite=False)

    @rule(split=SPLITS, place=st.integers(0, 9), what=st.sampled_from(["file", "labels", "both", "pixels", "box"]))
    def change_a_frame(self, split, place, what):
        if names := sorted(self.labels[split]):
            name = names[place % len(names)]
            if what in ("file", "both"):
                (self.source / name).unlink(missing_ok=True)
            if what in ("labels", "both"):
                del self.labels[split][name]
            if what == "pixels":
                write_camera_file(self.source / name, seed=1000 + place)
            if what == "box":
                self.labels[split][name] = [place, 2, 20, 20]
            self.write_labels()
            self.prepare({}, overwrite=False)

    @rule()
    def delete_the_source(self):
        shutil.rmtree(self.source, ignore_errors=True)
        self.labels = {"train": {}, "test": {}}

    @rule(
        options=st.sampled_from(
            [
                {},
                {"limit": 1},
                {"limit": "all"},
                {"short_side": 12},
                {"short_side": 20},
                {"configs": "srgb"},
                {"configs": "linear-2bit"},
            ]
        ),
        overwrite=st.booleans(),
    )
    def prepare(self, options, overwrite):
        name = "overwrite" if overwrite else "prepare"
        if self.attempt(
            name, rawdet_hf.prepare, "coco", self.source, self.data, overwrite=overwrite, **{"configs": "raw"} | options
        ):
            now = frames_in(self.data)
            assert overwrite or all(now[key][0] == pixels for key, (pixels, _) in self.frames.items())
            for (split, name), (_, [(left, top, right, bottom)]) in now.items():
                assert self.labels[split].get(name) in (None, [left, top, right - left, bottom - top])
            if not json.loads((self.data / "rawdet.json").read_bytes())["options"]["limit"]:
                assert all(
                    (split, n) in now for split in self.labels for n in self.labels[split] if (self.source / n).exists()
                )
            self.frames = now

    @rule(score=st.booleans())
    def train(self, score):
        if scores := self.attempt(
            "train", rawdet_hf.train, "demo", data=self.data, out=self.run, score=score, config=CONFIG, **TINY
        ):
            assert scores_of(scores) == self.evaluate_afresh()

    @rule(what=st.sampled_from(["metrics.json", "", "../sweep"]))
    def delete_results(self, what):
        (self.run / what).unlink() if (self.run / what).is_file() else shutil.rmtree(
            self.run / what, ignore_errors=True
        )
        self.train(score=True)

    @precondition(lambda self: (self.run / "config.json").exists())
    @rule(bits=st.sampled_from([2, 4]))
    def sweep(self, bits):
        options = {"data": self.data, "curve": "log", "bits": bits, "out": self.root / "sweep", **CPU}
        for cell in (self.attempt("sweep", rawdet_hf.sweep, self.run, **options) or {}).values():
            assert scores_of(cell) == self.evaluate_afresh(bits=bits)

    @precondition(lambda self: (self.run / "config.json").exists())
    @rule()
    def evaluate(self):
        if scores := self.attempt(
            "evaluate", rawdet_hf.evaluate, self.run, data=self.data, json=self.root / "a.json", **CPU
        ):
            assert json.loads((self.root / "a.json").read_bytes()) == scores
            assert scores["images"] == sum(split == "test" for split, _ in self.frames)

    def evaluate_afresh(self, **options):
        return scores_of(rawdet_hf.evaluate(self.run, data=self.data, **options, **CPU))

    @invariant()
    def no_frame_has_changed_since_the_last_prepare(self):
        assert not self.frames or frames_in(self.data) == self.frames


@pytest.mark.parametrize("examples", [10, pytest.param(150, marks=pytest.mark.slow)])
def test_no_frame_disappears_and_no_score_is_stale(tmp_path, monkeypatch, examples):
    monkeypatch.setattr("rawdet_hf.data.build.writer.FRAMES_PER_SHARD", 2)
    seen = set()
    chosen = settings(max_examples=examples, stateful_step_count=25, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(lambda: Work(tmp_path, seen), settings=chosen)
    assert seen >= {"prepare", "prepare refused", "overwrite", "train", "train refused", "sweep", "evaluate"}
