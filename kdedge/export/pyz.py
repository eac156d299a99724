"""kdedge.pyz: the modules that a device needs, as a zipapp for Python 3.6 and later."""

import io
import zipfile
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
NAME = "kdedge.pyz"

# Every file that these patterns match stays valid on Python 3.6, and imports only the standard library,
# NumPy, OpenCV and a back end.
DEVICE_FILES = [
    *"__init__.py errors.py files.py lazy.py stats.py".split(),
    *(f"cli/{name}.py" for name in "__init__ shared bench compare doctor export predict time".split()),
    *(f"data/{name}.py" for name in "__init__ decode familiar folders headers items listing masks names".split()),
    *(f"data/{name}.py" for name in "pixels sample table".split()),
    *"bench/*.py bench/*.json runtime/*.py doctor/*.py export/__init__.py export/engine*.py".split(),
]


def device_files() -> list[Path]:
    return sorted({path for pattern in DEVICE_FILES for path in PACKAGE.glob(pattern)})


def build_pyz() -> bytes:
    """The same bytes for the same source, so that a bundle's hashes depend on its content alone."""
    members = {f"kdedge/{path.relative_to(PACKAGE).as_posix()}": path for path in device_files()}
    members["__main__.py"] = PACKAGE / "__main__.py"
    buffer = io.BytesIO()
    buffer.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in members.items():
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
