"""The doubles, held against NVIDIA's bindings and against PyCUDA."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.device import REPO, full_bundle, installed, run


@pytest.mark.parametrize("major", [8, 10, 11])
def test_the_double_has_the_real_names_signatures_and_values(major):
    folder = installed(f"trt{major}")
    python = installed("pycuda/bin/python")
    done = run(python, "-m", "tests.doubles.against_bindings", cwd=REPO, PYTHONPATH=folder, LD_LIBRARY_PATH=folder)
    assert done.returncode == 0, done.stderr
    *lines, count = done.stdout.splitlines()
    assert lines == [
        f"refused: TensorRT could not start its {part} on this GPU and driver: no driver."
        for part in ("Builder", "Runtime")
    ]
    assert int(count.split()[1]) > 45


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The environment for PyCUDA: the real driver where there is a GPU, and else the stand-in."""
    (extension,) = installed("pycuda/lib").glob("python3.10/site-packages/pycuda/_driver*.so")
    if Path("/dev/nvidia0").exists():
        return {}
    folder, source = tmp_path_factory.mktemp("driver"), REPO / "tests/doubles/libcuda.c"
    wanted = re.findall(r"\bcu[A-Z]\w+", run("nm", "--dynamic", "--undefined-only", extension).stdout)
    rest = set(wanted) - set(re.findall(r"^int (\w+)\(", source.read_text(), re.M))
    (folder / "rest.c").write_text("".join(f"int {name}(void) {{ return 801; }}\n" for name in rest))  # not supported
    subprocess.run(["gcc", "-shared", "-fPIC", source, folder / "rest.c", "-o", folder / "libcuda.so.1"], check=True)
    return {"LD_LIBRARY_PATH": folder}


@pytest.mark.parametrize("release", ["8.2.1", "11.4.0"])
def test_real_pycuda_runs_the_buffers_from_two_threads_and_exits_cleanly(driver, tmp_path, release):
    python = installed("pycuda/bin/python")
    done = run(python, "-m", "tests.doubles.with_pycuda", full_bundle(tmp_path), release, cwd=REPO, **driver)
    assert (done.returncode, done.stdout, done.stderr) == (0, "tensorrt {-8.8} {7.2}\n", "")
