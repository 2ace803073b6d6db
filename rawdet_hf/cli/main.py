"""Parses the command line, makes one call, and reports bad input in one line."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

import rawdet_hf
from rawdet_hf.cli.flags import add_flags
from rawdet_hf.data.options import PrepareOptions, SimulateOptions
from rawdet_hf.inference.options import DetectOptions
from rawdet_hf.reports.comparison import CompareOptions
from rawdet_hf.tools.annotate.options import AnnotateOptions
from rawdet_hf.tools.demo import DemoOptions
from rawdet_hf.tools.describe.options import DescribeOptions
from rawdet_hf.tools.evaluate import EvaluateOptions
from rawdet_hf.tools.export.options import ExportOptions
from rawdet_hf.tools.mmdet.options import ImportOptions
from rawdet_hf.tools.push.run import PushOptions
from rawdet_hf.tools.stats.options import StatsOptions
from rawdet_hf.tools.sweep.options import SweepOptions
from rawdet_hf.training.options import TrainOptions
from rawdet_hf.training.pretraining.options import PretrainOptions
from rawdet_hf.training.recipes import RecipesOptions
from rawdet_hf.utils.errors import RawDetError, logger, naming_flags, unknown_name
from rawdet_hf.utils.memory import FREE_MEMORY, MORE_MEMORY, keep_freed_memory, naming_memory
from rawdet_hf.utils.options import DeviceOptions, Options

# These modules import no torch, so that `--help` and a bad flag are answered at once.
COMMANDS: dict[str, type[Options]] = {
    "demo": DemoOptions, "prepare": PrepareOptions, "stats": StatsOptions, "detect": DetectOptions,
    "train": TrainOptions, "recipes": RecipesOptions, "evaluate": EvaluateOptions, "sweep": SweepOptions,
    "pretrain": PretrainOptions, "simulate": SimulateOptions, "import": ImportOptions, "push": PushOptions,
    "compare": CompareOptions, "export": ExportOptions, "annotate": AnnotateOptions, "describe": DescribeOptions,
}  # fmt: skip


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RawDetError(f"{message}; see `{self.prog} --help`")


class _Terminal(logging.Handler):
    """What the calls log as INFO is the command's output."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        stream = sys.stdout if record.levelno == logging.INFO else sys.stderr
        tqdm.write("rawdet: " * (record.levelno >= logging.ERROR) + record.getMessage(), stream)
        stream.flush()


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `rawdet ARGUMENTS…`. Unlike the Python calls, it takes the process for its own."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # its load reports would bury ours
    os.environ.setdefault("TQDM_DELAY", "1")  # no bar for what takes a moment
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console can show γ, or every file's name
    terminal = _Terminal()
    try:
        with naming_flags(), ExitStack() as afterwards:
            afterwards.callback(logger.setLevel, logger.level)
            afterwards.callback(logger.removeHandler, terminal)
            logger.setLevel(logging.INFO)
            logger.addHandler(terminal)
            _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:  # as under `| head`
        sys.exit(1)
    except (RawDetError, OSError) as error:
        sys.exit(f"rawdet: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(arguments: Sequence[str]) -> None:
    parser = _Parser(prog="rawdet", description="Object detection on camera RAW data.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"rawdet {rawdet_hf.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, kind in COMMANDS.items():
        add_flags(commands.add_parser(name, help=kind.__doc__, description=kind.__doc__, allow_abbrev=False), kind)
    namespace, unknown = parser.parse_known_args(arguments or ["--help"])
    values = vars(namespace)
    name = values.pop("command")
    if unknown:
        raise unknown_name("option", unknown[0].split("=")[0], commands.choices[name]._option_string_actions)
    options = COMMANDS[name].from_values(values)
    options.check()
    if runs_a_model := isinstance(options, DeviceOptions):
        keep_freed_memory()
    with naming_memory(f"in `rawdet {name}`", MORE_MEMORY if runs_a_model else FREE_MEMORY):
        getattr(rawdet_hf, "import_checkpoint" if name == "import" else name).__wrapped__(options)


def run_command(*words: str) -> None:
    """Runs `rawdet WORDS…` with this script's own arguments after them, so that a script takes the command's flags."""
    main([*words, *sys.argv[1:]])
