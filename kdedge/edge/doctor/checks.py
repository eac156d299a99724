"""What is installed, what is wrong, and the command that mends it."""

import importlib.util
import re
from typing import Any, Dict, Iterator, List, NamedTuple, Optional

from kdedge.edge import board
from kdedge.edge.advice import install_advice
from kdedge.edge.doctor.probe import CORE_TYPE, Outcome, probe

OK, ABSENT, WARNING, PROBLEM = "ok", "absent", "warning", "problem"
HOT_C = 85


class Finding(NamedTuple):
    name: str
    status: str  # ABSENT is for what this machine can do without
    detail: str
    fix: Optional[str] = None


def examine() -> List[Finding]:
    machine = board.describe()
    jetson = bool(machine["l4t"])
    tensorrt = _library("TensorRT", "tensorrt", jetson)
    pycuda = _library("PyCUDA", "pycuda.driver", jetson or tensorrt.status == OK, "pycuda.VERSION_TEXT")
    findings = [_numpy(), _opencv(), _onnxruntime(needed=not jetson and tensorrt.status != OK), tensorrt, pycuda]
    if tensorrt.status == pycuda.status == OK:
        gpu = probe(
            "from kdedge.edge.backends.gpu import open_gpu; gpu = open_gpu()\n"
            "with gpu.active(): gpu.start('Runtime')\n"
            "print('{gpu}, SM {sm}, {multiprocessors} multiprocessors,'.format(**gpu.identity), gpu.memory_mb, 'MB')"
        )
        findings.append(Finding("GPU", OK if gpu.ok else PROBLEM, gpu.text))
    if jetson:
        findings += [*_camera(), *_board(machine)]
    elif importlib.util.find_spec("kdedge.distill"):  # not kdedge.pyz
        findings.append(_training())
    return findings


def _library(title: str, module: str, needed: bool, version: Optional[str] = None) -> Finding:
    return _finding(title, module, probe(f"import {module}; print({version or module + '.__version__'})"), needed)


def _finding(title: str, module: str, outcome: Outcome, needed: bool) -> Finding:
    if outcome.ok:
        return Finding(title, OK, outcome.text)
    if outcome.missing and not needed:
        return Finding(title, ABSENT, "not installed")
    return Finding(title, PROBLEM if needed else WARNING, outcome.text, install_advice(module, outcome.text))


def _numpy() -> Finding:
    outcome = probe("import numpy; print(numpy.__version__)", bare=True)
    if "SIGILL" not in outcome.text:
        return _finding("NumPy", "numpy", outcome, needed=True)
    return Finding(
        "NumPy",
        PROBLEM,
        "it dies on import with an illegal instruction, as 1.19.5 does on a Jetson",
        f"Run `python3 -m pip install numpy==1.19.4`, or put `export {CORE_TYPE}=ARMV8` in ~/.profile.",
    )


def _opencv() -> Finding:
    found = _library("OpenCV", "cv2", needed=True)
    if found.status == OK and _version(found.detail) < [4, 1]:
        return Finding("OpenCV", PROBLEM, f"{found.detail}, and kdedge needs 4.1", install_advice("cv2"))
    return found


def _onnxruntime(needed: bool) -> Finding:
    # With an older NumPy it imports, prints a traceback, and crashes on the first frame.
    code = "import numpy, onnxruntime\nassert numpy.lib.NumpyVersion(numpy.__version__) >= '1.16.6', 'NumPy is too old'"
    return _finding("ONNX Runtime", "onnxruntime", probe(code + "\nprint(onnxruntime.__version__)"), needed)


def _training() -> Finding:
    outcome = probe(
        "import onnx, timm, torch, torchvision\n"
        "print(torch.__version__, 'with timm', timm.__version__, 'and', torch.cuda.device_count(), 'CUDA GPUs')"
    )
    fix = "Run `python3 -m pip install --upgrade torch torchvision timm onnx`."
    return Finding("PyTorch", OK, outcome.text) if outcome.ok else Finding("PyTorch", PROBLEM, outcome.text, fix)


def _camera() -> Iterator[Finding]:
    """Whether a script that loads TensorRT by itself could still open a camera afterwards."""
    outcome = probe(f"import ctypes, cv2, tensorrt, pycuda.driver; ctypes.CDLL({board.CAMERA_LIBRARY!r})")
    if board.CAMERA_LIBRARY in outcome.text and "static TLS" in outcome.text:
        yield Finding("Camera", WARNING, outcome.text, install_advice("cv2", outcome.text))


def _board(machine: Dict[str, Any]) -> Iterator[Finding]:
    mode, faster = machine["power_mode"], board.faster_power_mode()
    if faster:
        fix = f"Run `sudo nvpmodel -m {faster.number}`, if the power supply can take it. Build engines after that."
        yield Finding("Power mode", WARNING, f"{mode}, and {faster.name} is faster", fix)
    elif mode:
        yield Finding("Power mode", OK, mode)
    if machine["clocks_locked"] is False:
        detail = "they fall when idle, which slows the next frame"
        yield Finding("Clocks", WARNING, detail, "Run `sudo jetson_clocks` after every boot.")
    temperature = board.sample()["temperature_c"]
    if temperature is not None and temperature >= HOT_C:
        yield Finding("Temperature", WARNING, f"{temperature:.0f} C, near throttling", "Check the fan and the airflow.")


def _version(text: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
