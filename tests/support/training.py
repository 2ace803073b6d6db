"""A run small enough for tests, and a script that launches one and shows what each process ended with."""

import csv
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

ON_A_CPU = ["--device", "cpu", "--precision", "fp32"]  # where runs repeat exactly
TINY = [
    *ON_A_CPU,
    "--backbone",
    "test_resnet",
    "--short-side",
    "64",
    "--batch-size",
    "4",
    "--config",
    "neck_channels=16",
]


def arguments(data, out, *more, steps=4):
    return ["train", "demo", "--data", str(data), "--out", str(out), "--steps", str(steps), *TINY, *map(str, more)]


def weights(run):
    from safetensors.torch import load_file

    return load_file(run / "model.safetensors")


def history(run):
    return list(csv.DictReader((run / "history.csv").read_text().splitlines()))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_two(*script, machines=1, machine=0, port=None, **options):
    """The launcher of two CPU processes, or with two `machines`, of one machine's."""
    flags = f"--multi_gpu --num_processes 2 --num_machines {machines} --machine_rank {machine}"
    flags += f" --main_process_ip 127.0.0.1 --main_process_port {port or free_port()}"
    command = [sys.executable, "-m", "accelerate.commands.launch", *flags.split(), *map(str, script)]
    environment = {**os.environ, "ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(command, env=environment, **options)


def launch_two(*script):
    assert start_two(*script).wait(timeout=600) == 0


def out_of_memory_above(frames):
    """A forward hook for all modules. It strikes after a batch norm, so in the middle of a pass that left a trace."""
    import torch

    def hook(module, inputs, output):
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.LayerNorm) and len(output) > frames:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    return hook


def _main(action, *words):
    import torch

    from rawdet_hf.cli.main import main
    from rawdet_hf.training import loop
    from rawdet_hf.training.detection import train as detection

    fit, rate_share, rank = detection.fit, loop.rate_share, os.environ.get("RANK")

    def fit_and_show(task, options, accelerator, run, *others):
        history = fit(task, options, accelerator, run, *others)
        name = f"rank-{accelerator.process_index}-of-{accelerator.num_processes}.pt"
        torch.save(task.model.state_dict(), Path(run.path).parent / name)
        return history

    def die_at_step(step, *others):
        if f"die-at-{step}" == action:
            os.kill(os.getpid(), signal.SIGKILL)
        if f"stop-rank-{rank}-at-{step}" == action:
            os.kill(os.getpid(), signal.SIGTERM)
        if f"memory-shrinks-on-rank-{rank}-at-{step}" == action:
            torch.nn.modules.module.register_module_forward_hook(out_of_memory_above(1))
        return rate_share(step, *others)

    if action == f"little-memory-on-rank-{rank}":
        torch.nn.modules.module.register_module_forward_hook(out_of_memory_above(1))
    detection.fit, loop.rate_share = fit_and_show, die_at_step
    main(words)


if __name__ == "__main__":
    _main(*sys.argv[1:])
