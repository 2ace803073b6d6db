"""Parses the command line, runs one command, and reports bad input in one line."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.memory import FREE_MEMORY, MORE_MEMORY, naming_memory
from rawdet_hf.utils.options import add_flags

# Each is a module here with a docstring, an `Options` dataclass and `run(values)`.
COMMANDS = (
    "demo", "prepare", "stats", "detect", "train", "recipes", "evaluate", "sweep", "pretrain", "simulate",
    "import", "push", "compare", "export", "annotate", "describe",
)  # fmt: skip


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RawDetError(f"{message}; see `{self.prog} --help`")


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # its load reports would bury ours
    os.environ.setdefault("TQDM_DELAY", "1")  # no bar for what takes a moment
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console can show γ, or every file's name
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:  # as under `| head`
        sys.exit(1)
    except (RawDetError, OSError) as error:
        sys.exit(f"rawdet: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(arguments: Sequence[str]) -> None:
    parser = _Parser(prog="rawdet", description="Object detection on camera RAW data.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    modules = {name: import_module(f"rawdet_hf.cli.{name}") for name in COMMANDS}
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        add_flags(command, module.Options)
    namespace, unknown = parser.parse_known_args(arguments or ["--help"])
    values = vars(namespace)
    name = values.pop("command")
    if unknown:
        raise unknown_name("option", unknown[0].split("=")[0], commands.choices[name]._option_string_actions)
    has_device = "--device" in commands.choices[name]._option_string_actions
    with naming_memory(f"in `rawdet {name}`", MORE_MEMORY if has_device else FREE_MEMORY):
        modules[name].run(values)


def run_command(*words: str) -> None:
    """Runs `rawdet WORDS…` with this script's own arguments after them, so that a script takes the command's flags."""
    main([*words, *sys.argv[1:]])
