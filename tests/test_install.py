"""The package works when it is installed, away from the checkout, and with the oldest dependencies that it allows."""

import configparser
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from support.snippets import ROOT, code_blocks, commands, furnish

SAME_BOXES = """
import json, sys
from datasets import load_dataset
from transformers import pipeline

model, data = sys.argv[1:]
detector = pipeline("raw-object-detection", model, trust_remote_code=True, precision="fp32")
rows = load_dataset(data, "raw", split="test", streaming=True).take(5)
print(json.dumps([detector(frame, threshold=0) for frame in ["night.NEF", *rows]]))
"""


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement, folder):
    """A new environment that sees this one's packages, but not its editable rawdet_hf. Gives its programs' folder."""
    venv.create(folder)
    packages = sysconfig.get_path("purelib", "venv", {"base": folder})
    (folder / packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    programs = folder / sysconfig.get_path("scripts", "venv", {"base": folder})
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(programs / "python", "-m", "pip", "install", *offline, requirement, cwd=folder)
    assert str(folder) in run(programs / "python", "-c", "import rawdet_hf; print(rawdet_hf.__file__)", cwd=folder)
    return programs


@pytest.fixture
def wheel(tmp_path):
    source = tmp_path / "source"  # a build leaves files beside its source
    shutil.copytree(ROOT / "rawdet_hf", source / "rawdet_hf", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-index", "--no-build-isolation", source, cwd=tmp_path)
    return next(tmp_path.glob("*.whl"))


def test_help_imports_nothing_heavy():
    lines = subprocess.run([sys.executable, "-X", "importtime", "-m", "rawdet_hf", "--help"], capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in lines.stderr.decode().splitlines()}
    assert b"push" in lines.stdout and "argparse" in imported
    assert not imported & {"torch", "transformers", "datasets", "huggingface_hub", "matplotlib", "pyarrow"}


def test_the_wheel_holds_every_file_of_the_package(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "unpacked", "zip")
    source, packed = (
        {path.relative_to(root) for path in (root / "rawdet_hf").rglob("*") if path.is_file()}
        for root in (tmp_path / "source", tmp_path / "unpacked")
    )
    assert packed == source and {".yaml", ".jinja", ".typed"} <= {path.suffix for path in packed}


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_demo(origin, request, tmp_path):
    requirement = request.getfixturevalue("wheel") if origin == "wheel" else f"git+{ROOT.as_uri()}"
    programs = install(requirement, tmp_path / "environment")
    run(programs / "rawdet", "demo", "--steps", 2, "--scenes", 6, cwd=tmp_path)
    assert (tmp_path / "rawdet-demo/model/report.html").is_file() and (tmp_path / "rawdet-demo/drawn").is_dir()


@pytest.mark.slow
def test_the_default_tests_pass_on_the_lower_bounds(tmp_path):
    """It downloads several GB, and needs the oldest Python that we allow, for which those releases have wheels."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    oldest = setup["options"]["python_requires"].removeprefix(">=")
    if sysconfig.get_python_version() != oldest:
        pytest.skip(f"the lower bounds are for Python {oldest}")
    pins = (setup["options"]["install_requires"] + setup["options.extras_require"]["all"]).replace(">=", "==").split()
    folder = tmp_path / "environment"
    venv.create(folder, with_pip=True)
    python = folder / sysconfig.get_path("scripts", "venv", {"base": folder}) / "python"
    run(python, "-m", "pip", "install", "uv")  # which links a second run's packages from its cache
    run(python, "-m", "uv", "pip", "install", "--python", python, "-e", f"{ROOT}[dev]", *pins)
    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", cwd=ROOT)


@pytest.mark.slow
def test_the_readme_alone_leads_to_the_same_boxes_from_the_hub(wheel, hub, scenes, tmp_path):
    follow_the_readme(wheel, scenes.download, hub, tmp_path)


def follow_the_readme(requirement, download, hub, folder):
    """Each line and each Python block is a process of its own."""
    programs, work = install(requirement, folder / "environment"), furnish(folder / "work", download, hub)
    path = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    author, reader = ({"cwd": work, "env": hub.environment(folder / home) | path} for home in ("author", "reader"))
    for language, code in code_blocks((ROOT / "README.md").read_text(encoding="utf-8")):
        for words in [["python", "-c", code]] if language == "python" else commands(code):
            launcher = ["python", "-m", "accelerate.commands.accelerate_cli"] if words[0] == "accelerate" else words[:1]
            print("$", shlex.join(words), run(*launcher, *words[1:], **author))

    local = json.loads(run("python", "-c", SAME_BOXES, "runs/retinanet", "rawdet7", **author))
    for name in ("runs", "rawdet7"):
        shutil.rmtree(work / name)
    pushed = json.loads(run("python", "-c", SAME_BOXES, "you/retinanet", "you/rawdet7", **reader))
    assert len(local) == 6 and all(local) and pushed == local
    return local
