"""kdedge.pyz: the modules that a device needs, as a zipapp for Python 3.6 and later."""

import io
import zipfile
from pathlib import Path

PACKAGE = Path(__file__).parents[2]
NAME = "kdedge.pyz"

# Each goes whole, without the folders below it. Its files stay valid on Python 3.6, and import only
# the standard library, NumPy, OpenCV and a back end.
DEVICE_FOLDERS = (
    ".",
    "edge",
    "edge/backends",
    "edge/doctor",
    "edge/feeds",
    "edge/images",
    "edge/parts",
    "bench",
    "cli",
    "export",
)


def device_files() -> list[Path]:
    paths = (path for folder in DEVICE_FOLDERS for path in (PACKAGE / folder).iterdir())
    return sorted(path for path in paths if path.suffix in (".py", ".json"))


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
