"""Imports point one way, and a folder goes to the device whole or not at all."""

import ast
import io
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from kdedge.export.bundling.pyz import DEVICE_FOLDERS, PACKAGE, build_pyz

# A package imports only from those in earlier rows, and the modules of the top folder from none.
ORDER = ["edge", "data models", "runs", "distill export bench report", "shrink", "pipeline", "cli"]
RANK = {name: rank for rank, row in enumerate(ORDER) for name in row.split()}
LIBRARIES = {"numpy", "cv2", "onnxruntime", "tensorrt", "pycuda"}
SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
ON_DEVICE = [path for path in SOURCES if path.parent.as_posix() in DEVICE_FOLDERS]


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def tree(path):
    return ast.parse((PACKAGE / path).read_text(encoding="utf-8"))


def test_imports_point_one_way():
    assert {path.parts[0] for path in SOURCES if len(path.parts) > 1} == set(RANK)
    wrong = []
    for path in (path for path in SOURCES if path.name != "__main__.py" and path != Path("__init__.py")):
        for name in imports(ast.walk(tree(path))):
            target = name.split(".")[1] if name.startswith("kdedge.") else None
            if target in RANK and target != path.parts[0] and RANK[target] >= RANK.get(path.parts[0], -1):
                wrong.append(f"{path} imports {name}")
    assert wrong == []


def test_the_zipapp_holds_each_device_folder_whole_and_no_other():
    names = {name for name in zipfile.ZipFile(io.BytesIO(build_pyz())).namelist() if name.endswith(".py")}
    assert names == {"__main__.py", *(f"kdedge/{path.as_posix()}" for path in ON_DEVICE)}


def test_a_folder_says_whether_it_goes_to_the_device():
    marked = [path for path in SOURCES if path.name == "__init__.py" and "Python 3.6" in ast.get_docstring(tree(path))]
    assert {path.parent.as_posix() for path in marked} == set(DEVICE_FOLDERS)


@pytest.mark.parametrize("path", ON_DEVICE, ids=str)
def test_device_code_is_python_3_6_and_imports_only_what_a_jetson_has(path):
    module = ast.parse((PACKAGE / path).read_text(encoding="utf-8"), feature_version=(3, 6))
    assert {name.split(".")[0] for name in imports(ast.walk(module))} <= {
        "kdedge",
        *sys.stdlib_module_names,
        *LIBRARIES,
    }
    for name in (name for name in imports(module.body) if name.startswith("kdedge.")):
        place = Path(*name.split(".")[1:])
        folder = next(each for each in (place, *place.parents) if (PACKAGE / each).is_dir())
        assert folder.as_posix() in DEVICE_FOLDERS, name


def test_pytorchs_threads_do_not_spin_for_long_unless_the_user_says_so():
    def spins(**stated):
        others = {name: value for name, value in os.environ.items() if "OMP_" not in name}
        command = [sys.executable, "-c", "from kdedge.distill import distill"]
        shown = subprocess.run(
            command, env=others | stated | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True
        )
        return set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown.stderr))

    assert spins() == {"3000"} and spins(GOMP_SPINCOUNT="7") == {"7"}
