import os
import signal
import subprocess
import threading
import time

import pytest
import torch
from support import training
from support.training import arguments, free_port, history, launch_two, start_two, weights
from torch.nn.modules.module import register_module_forward_hook

from rawdet_hf.cli.main import main
from rawdet_hf.training import loop
from rawdet_hf.training.detection import train as detection

VARIED = ["--curve", "log-gamma", "--accumulation", 2, "--ema-decay", 0.9, "--holdout", 0.2, "--validations", 2]
VARIED += ["--no-score"]
STEPS = 6


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    main(arguments(scenes.data, run, *VARIED, steps=STEPS))
    return run


@pytest.fixture(autouse=True)
def usual_handlers():
    """A shell starts background jobs with Ctrl-C ignored; and an unheld SIGTERM must fail the test, not end pytest."""
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: lambda *_: pytest.fail("SIGTERM passed")}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield
    assert {number: signal.signal(number, handler) for number, handler in before.items()} == handlers


def within_step(number, action, monkeypatch):
    """Runs `action` once the first pass of that step has changed the batch norms' statistics."""
    done, rate_share = [], loop.rate_share
    monkeypatch.setattr(loop, "rate_share", lambda step, *others: done.append(step) or rate_share(step, *others))

    def hook(module, inputs, output):
        if hasattr(module, "detect") and module.training and done[-1:] == [number - 2]:
            done.append(None)
            action()

    return register_module_forward_hook(hook)


def steps_kept(run):
    return len(torch.load(run / "checkpoint.pt")["history"])


def assert_resumes_exactly(words, run, unbroken):
    main(words)
    torch.testing.assert_close(weights(run), weights(unbroken), atol=0, rtol=0)
    torch.testing.assert_close(weights(run / "best"), weights(unbroken / "best"), atol=0, rtol=0)
    assert history(run) == history(unbroken)


@pytest.mark.parametrize("signals", [["SIGINT"], ["SIGTERM"], ["SIGTERM", "SIGTERM"], ["SIGINT", "SIGTERM"]])
def test_a_signal_ends_the_step_and_keeps_it(signals, scenes, unbroken, tmp_path, monkeypatch, caplog):
    words, numbers = arguments(scenes.data, tmp_path, *VARIED, steps=STEPS), [signal.Signals[n] for n in signals]
    with (
        within_step(2, lambda: [signal.raise_signal(number) for number in numbers], monkeypatch),
        pytest.raises(SystemExit) as stop,
    ):
        main(words)
    assert stop.value.code == 128 + numbers[0]
    assert steps_kept(tmp_path) == 2 and "resumes after step 2" in caplog.text
    assert_resumes_exactly(words, tmp_path, unbroken)


def test_the_checkpoint_does_not_wait_for_a_long_step_and_a_second_ctrl_c_leaves(
    scenes, unbroken, tmp_path, monkeypatch
):
    def stall():
        signal.raise_signal(signal.SIGINT)
        deadline = time.monotonic() + 60
        while not (tmp_path / "checkpoint.pt").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)
        pytest.fail("the second Ctrl-C was held")

    words = arguments(scenes.data, tmp_path, *VARIED, steps=STEPS)
    with within_step(3, stall, monkeypatch), pytest.raises(SystemExit, match="130"):
        main(words)
    assert steps_kept(tmp_path) == 2
    assert_resumes_exactly(words, tmp_path, unbroken)


def test_an_update_that_is_cut_off_is_not_kept(scenes, unbroken, tmp_path, monkeypatch):
    def impatient(average, step):
        if step == 4:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
        update(average, step)

    words, update = arguments(scenes.data, tmp_path, *VARIED, steps=STEPS), loop.WeightAverage.update
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(loop.WeightAverage, "update", impatient)
        main(words)
    assert_resumes_exactly(words, tmp_path, unbroken)


def test_a_validation_is_left_at_once_and_repeated(scenes, unbroken, tmp_path, monkeypatch):
    words = arguments(scenes.data, tmp_path, *VARIED, steps=STEPS)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(detection, "predict_dataset", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        main(words)
    assert steps_kept(tmp_path) == 3
    assert_resumes_exactly(words, tmp_path, unbroken)


def test_a_run_in_another_thread_trains(scenes, tmp_path):
    thread = threading.Thread(target=main, args=[arguments(scenes.data, tmp_path, "--no-score", steps=1)])
    thread.start()
    thread.join()
    assert len(history(tmp_path)) == 1


def test_a_signal_to_one_process_stops_both_after_the_same_step(scenes, tmp_path):
    words = arguments(scenes.data, tmp_path / "run", steps=50)
    launcher = start_two(training.__file__, "stop-rank-1-at-2", *words, stderr=subprocess.PIPE, text=True)
    errors = launcher.communicate(timeout=300)[1]
    assert steps_kept(tmp_path / "run") == 4 and "resumes after step 4" in errors
    assert "Connection closed" not in errors and not list(tmp_path.glob("rank-*"))


@pytest.mark.slow
def test_two_machines_are_stopped_by_their_scheduler_and_resume(scenes, tmp_path):
    def start(out, *more):
        port, words = free_port(), arguments(scenes.data, out, "--no-score", *more, steps=200)
        return [start_two(training.__file__, "show", *words, machines=2, machine=n, port=port) for n in range(2)]

    launchers = start(tmp_path / "run")
    while not (tmp_path / "run/settings.yaml").exists():
        assert launchers[0].poll() is None
        time.sleep(0.05)
    time.sleep(1)
    for launcher in launchers:
        os.kill(launcher.pid, signal.SIGTERM)
    assert all(launcher.wait(timeout=60) for launcher in launchers)
    assert 0 < steps_kept(tmp_path / "run") < 200
    assert [launcher.wait(timeout=600) for launcher in start(tmp_path / "run")] == [0, 0]
    launch_two(training.__file__, "show", *arguments(scenes.data, tmp_path / "whole", "--no-score", steps=200))
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "whole"), atol=0, rtol=0)
