"""The acceptance script with the real kdedge.pyz on the doubles, and the set-up script with pretend installers."""

import os
import sys

import pytest

from kdedge.files import read_json
from tests.device import REPO, doubles_folder, full_bundle, installed, parts, run, write_files
from tests.doubles.cuda import NANO

LIMITS = ("--min-accuracy", "99", "--confidence", "0")


def programs(folder, **scripts):
    write_files(folder, {name.replace("_", "-"): f"#!/bin/sh\n{body}\n" for name, body in scripts.items()})
    for path in folder.iterdir():
        path.chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_scripts_and_dockerfiles_pass_their_linters():
    for linter, files in (
        ("lint/bin/shellcheck", [*REPO.glob("deploy/*.sh"), REPO / ".ci/device.sh"]),
        ("lint/hadolint/bin/hadolint", list(REPO.glob("docker/*Dockerfile"))),
    ):
        done = run(installed(linter), *files)
        assert (len(files), done.returncode, done.stdout) == (3, 0, "")


def test_a_line_switches_only_after_a_pass_and_rolls_back_without_a_rebuild(tmp_path):
    line, data = tmp_path / "line 1", parts(tmp_path / "data")
    first, second = full_bundle(tmp_path / "first"), full_bundle(tmp_path / "second", weight=0.2)
    wrong = full_bundle(tmp_path / "wrong", weight=-0.1)
    write_files(first, {"engines/int8-0.engine": "from elsewhere"})
    path = programs(tmp_path / "bin", kdedge=f'exec "{sys.executable}" "{first}/kdedge.pyz" "$@"')
    doubles = doubles_folder(tmp_path / "doubles", "8.2.1", NANO)

    def accept(*arguments):
        short = ("--duration", "0.05") if len(arguments) > 1 else ()
        return run(REPO / "deploy/accept.sh", line, *arguments, *short, PATH=path, PYTHONPATH=doubles).returncode

    def running(bundle):
        return (line / "current/model.onnx").read_bytes() == (bundle / "model.onnx").read_bytes()

    assert accept(first, data, *LIMITS) == 0 and running(first)
    assert read_json(line / "current/report.json")["backend"] == "tensorrt"
    (engine,) = (line / "current").resolve().glob("engines/*.engine")
    built = engine.stat().st_mtime_ns
    assert accept("--rollback") == 2
    assert accept(wrong, data, *LIMITS) == 1
    assert accept(second, data, "--max-escape", "1") == 3
    assert accept(second, data) == 2  # no limit: bench exits with 0, and that is no PASS
    assert accept(second, data, *LIMITS, "--backend=onnxruntime") == 2
    assert accept(second, data, *LIMITS, "--precision", "int8") == 2
    assert running(first) and len(list((line / "releases").iterdir())) == 1
    assert {read_json(report)["verdict"] for report in line.glob("rejected-*")} == {"FAIL", "INCONCLUSIVE", None}
    assert accept(second, data, *LIMITS, "--precision=fp32") == 0 and running(second)
    assert read_json(line / "current/report.json")["precision"] == "fp32"
    assert accept("--rollback") == 0 and running(first)
    assert (line / "current/engines" / engine.name).stat().st_mtime_ns == built


def set_up(tmp_path, name, l4t, *arguments):
    """A board with nothing installed. Returns the result, and the installers' calls."""
    release = "# R{} (release), REVISION: {}, GCID: 1\n".format(*l4t.split(".", 1))
    root = write_files(tmp_path / name, {"etc/nv_tegra_release": release, "calls": "", "kdedge.pyz": "code"})
    programs(root / "usr/local/cuda/bin", nvcc="")
    note = f'echo "$(basename "$0") $*" >>"{root}/calls"\n'
    path = programs(
        root / "tools",
        dpkg=note,
        apt_get=note + 'for word; do case $word in Dir::Cache::archives=*) touch "${word#*=}/a.deb";; esac; done',
        python=note + 'case "$*" in *site.get*) echo /site;; *import*) exit 1;; *pip*) mkdir -p "$6/pycuda";; esac',
    )
    done = run(REPO / "deploy/setup.sh", root / "kdedge.pyz", *arguments, PATH=path, DESTDIR=root, PYTHON="python")
    return done, (root / "calls").read_text()


@pytest.mark.parametrize(("l4t", "pycuda"), [("32.7.1", "2020.1"), ("35.4.1", "2024.1"), ("36.4.3", "2024.1")])
def test_a_kit_saved_on_one_board_sets_up_another_with_no_network(tmp_path, l4t, pycuda):
    done, calls = set_up(tmp_path, "online", l4t, "--save", tmp_path / "kit")
    assert done.returncode == 0, done.stderr
    assert f"pycuda=={pycuda}" in calls and "python3-libnvinfer" in calls
    done, calls = set_up(tmp_path, "offline", l4t, "--from", tmp_path / "kit")
    assert done.returncode == 0, done.stderr
    assert "a.deb" in calls and "apt-get" not in calls and " pip " not in calls
    assert calls.endswith("/usr/local/lib/kdedge/kdedge.pyz doctor\n")
    root = tmp_path / "offline"
    assert os.access(root / "usr/local/bin/kdedge-accept", os.X_OK)
    site, pyz = (root / "site/kdedge.pth").read_text().splitlines()
    assert os.listdir(site) == ["pycuda"] and os.path.isfile(pyz)
    done, calls = set_up(tmp_path, "other", "32.6.1", "--from", tmp_path / "kit")
    assert (done.returncode, calls) == (2, "") and f"made on L4T {l4t}" in done.stderr


def test_set_up_refuses_a_jetpack_that_is_too_old(tmp_path):
    done, calls = set_up(tmp_path, "old", "32.5.1")
    assert (done.returncode, calls) == (2, "") and "32.5.1" in done.stderr
