"""The wheel holds all that the main job needs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.photos import flags

ROOT = Path(__file__).parents[1]


def test_the_installed_wheel_runs_the_main_job_outside_the_checkout(parts, small, tmp_path):
    shutil.copytree(ROOT / "kdedge", tmp_path / "source/kdedge", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, tmp_path / "source"], check=True)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "text": True}
    home = subprocess.check_output([sys.executable, "-c", "import kdedge; print(kdedge.__file__)"], **there)
    assert home.startswith(str(tmp_path / "site"))
    command = [tmp_path / "site/bin/kdedge", "run", parts, "-o", "out", "--min-fps", "1", *flags(small)]
    subprocess.run(command, check=True, **there)
    assert json.loads((tmp_path / "out/report.json").read_text())["verdict"] == "PASS"
    assert (tmp_path / "out/report.html").exists()
