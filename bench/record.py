"""Store a benchmark's figures in bench/results, with the machine and the versions that gave them."""

import json
import shutil
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from kdedge.edge import board
from kdedge.edge.backends.onnx_backend import usable_cores
from kdedge.files import read_json, write_json


def store(benchmark: str, case: str, figures: dict[str, Any]) -> None:
    """Replaces that case, and keeps the benchmark's other cases."""
    path = Path(__file__).parent / "results" / f"{benchmark}.json"
    path.parent.mkdir(exist_ok=True)
    machine = {"device": board.describe()["device"], "cores": usable_cores()}
    machine |= {name: version(name) for name in ("torch", "onnxruntime")}
    if shutil.which("nvidia-smi"):
        names = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True)
        machine["gpu"] = names.splitlines()[0]
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    with FileLock(Path(tempfile.gettempdir(), "kdedge-bench.lock")):
        write_json(path, (read_json(path) if path.exists() else {}) | {case: rounded | {"machine": machine}})
    print(json.dumps({case: rounded}, indent=1))
