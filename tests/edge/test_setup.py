"""deploy/setup.sh on a pretend board, whose installers only note their calls and what they would have installed."""

import os

import pytest

from tests.device import REPO, programs, run, write_files

# A module can be imported once a file in installed/ names it. A saved .deb holds the names of its packages.
APT_GET = """for word; do case $word in
  Dir::Cache::archives=*) echo "$*" >>"${word#*=}/a.deb";;
esac; done
echo "$*" >>"$DESTDIR/installed"
"""
DPKG = 'shift; cat "$@" >>"$DESTDIR/installed"'
PYTHON = """needs() { grep -q "$1" "$DESTDIR/installed" || { echo "ImportError: $2" >&2; exit 1; }; }
case "$*" in
  *site.get*) echo /site;;
  *"import numpy") needs python3-numpy "no numpy";;
  *"import cv2") needs libopencv-python "no cv2";;
  *"import tensorrt") needs python3-libnvinfer "no tensorrt"; needs "$DLA" "libnvdla_compiler.so: cannot open";;
  *"import pycuda"*) [ -d "$PYTHONPATH/pycuda" ] || exit 1
    grep -qs "CUDA_ENABLE_CURAND = False" "$PYTHONPATH/pycuda/options" || needs cuda-toolkit libcurand.so.10;;
  *pip*) mkdir -p "$6/pycuda"; cat "$HOME/.aksetup-defaults.py" >"$6/pycuda/options" || true;;
esac
"""


def set_up(folder, l4t, *arguments, installed="cuda-toolkit", dla=""):
    """Returns the result, and the installers' calls. `dla` is a package that TensorRT needs and does not declare."""
    release = "# R{} (release), REVISION: {}, GCID: 1\n".format(*l4t.split(".", 1))
    files = {"etc/nv_tegra_release": release, "calls": "", "kdedge.pyz": "code", "installed": installed + "\n"}
    root = write_files(folder, files)
    if "cuda-toolkit" in installed:
        programs(root / "usr/local/cuda/bin", nvcc="")
    note = 'echo "$(basename "$0") $*" >>"$DESTDIR/calls"\n'
    path = programs(root / "tools", dpkg=note + DPKG, apt_get=note + APT_GET, python=note + PYTHON, apt_cache="")
    environment = {"PATH": path, "DESTDIR": root, "PYTHON": "python", "HOME": root, "DLA": dla}
    return run(REPO / "deploy/setup.sh", root / "kdedge.pyz", *arguments, **environment), (root / "calls").read_text()


@pytest.mark.parametrize(
    ("l4t", "pycuda"),
    [
        ("32.7.1", "2020.1"),
        ("35.4.1", "2024.1.2"),
        ("36.4.3", "2024.1.2"),
        ("38.4.0", "2025.1.2"),
        ("39.2.0", "2025.1.2"),
    ],
)
def test_a_kit_saved_on_one_board_sets_up_another_with_no_network_and_no_cuda_toolkit(tmp_path, l4t, pycuda):
    done, calls = set_up(tmp_path / "online", l4t, "--save", tmp_path / "kit")
    assert done.returncode == 0, done.stderr
    assert {f"pycuda=={pycuda}", "python3-libnvinfer"} <= set(calls.split()) and "dla" not in calls
    root = tmp_path / "offline"
    done, calls = set_up(root, l4t, "--from", tmp_path / "kit", installed="")
    assert done.returncode == 0, done.stderr
    assert "a.deb" in calls and "apt-get" not in calls and " pip " not in calls
    assert "import pycuda.driver" in calls and calls.endswith("/usr/local/lib/kdedge/kdedge.pyz doctor\n")
    assert os.access(root / "usr/local/bin/kdedge-accept", os.X_OK)
    site, pyz = (root / "site/kdedge.pth").read_text().splitlines()
    assert os.listdir(site) == ["pycuda"] and os.path.isfile(pyz)
    done, calls = set_up(tmp_path / "other", "32.6.1", "--from", tmp_path / "kit")
    assert (done.returncode, calls) == (2, "") and f"made on L4T {l4t}" in done.stderr


def test_the_library_that_tensorrt_does_not_declare_is_installed_and_goes_into_the_kit(tmp_path):
    package = "nvidia-l4t-dla-compiler"
    for name, option in (("online", "--save"), ("offline", "--from")):
        done, _ = set_up(tmp_path / name, "36.4.3", option, tmp_path / "kit", dla=package)
        assert done.returncode == 0, done.stderr
        assert package in (tmp_path / name / "installed").read_text()


def test_a_kit_that_lacks_something_is_refused_with_the_imports_own_words(tmp_path):
    set_up(tmp_path / "used", "36.4.3", "--save", tmp_path / "kit", installed="cuda-toolkit python3-libnvinfer")
    done, _ = set_up(tmp_path / "fresh", "36.4.3", "--from", tmp_path / "kit")
    assert done.returncode == 2 and "no tensorrt" in done.stderr and "freshly flashed" in done.stderr
    assert not (tmp_path / "fresh/usr/local/bin/kdedge").exists()


def test_a_jetpack_that_is_too_old_is_refused(tmp_path):
    done, calls = set_up(tmp_path, "32.5.1")
    assert (done.returncode, calls) == (2, "") and "32.5.1" in done.stderr
