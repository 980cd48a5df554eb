"""The wheel contains every file, and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import toy

ROOT = Path(__file__).parents[2]


def test_wheel_built_from_sdist_trains_outside_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("cppo_torch", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/cppo_torch-*.whl"))) as wheel:
        assert expected <= {name.replace("cppo_torch/configs/", "configs/") for name in wheel.namelist()}
        wheel.extractall(site)

    code = "import sys, cppo_torch.cli as cli; print(cli.__file__); sys.exit(cli.main())"
    command = [sys.executable, "-c", code, "train", "out=run", *toy.overrides()]
    process = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True)
    assert process.stdout.startswith(bytes(site)) and (tmp_path / "run" / "result.json").exists(), process.stderr


def test_dockerfile_installs_compiler_and_renderer():
    instructions = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    packages = {token for line in instructions if line.startswith("RUN apt-get") for token in line.split()}
    assert {"g++", "libegl1", "libgl1-mesa-dri"} <= packages
