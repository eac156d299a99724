"""Find a table's images in a folder, where its paths are those of another machine or of a labelling tool."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Sequence
from urllib.parse import unquote

from kdedge.edge.images.items import Item
from kdedge.edge.images.names import key
from kdedge.errors import KdedgeError, some
from kdedge.files import as_text

_UPLOAD = re.compile(r"/upload/\d+/((?:[0-9a-f]{8}-)?([^/]+))$")  # Label Studio drops the folders and adds a prefix


class Locator:
    def __init__(self, files: Iterable[Item]) -> None:
        self._whole: Dict[str, List[Item]] = defaultdict(list)
        self._ending: Dict[str, List[Item]] = defaultdict(list)
        for file in files:
            tails = _tails(file.name)
            self._whole[tails[0]].append(file)
            for tail in tails:
                self._ending[tail].append(file)

    def __call__(self, cell: str) -> Optional[str]:
        """The file whose path ends `cell`, or ends with it."""
        path = cell
        if "?d=" in cell or "://" in cell:
            path = unquote(cell.rpartition("?d=")[2].partition("?")[0])
        upload, tails = _UPLOAD.search(path), _tails(path)
        if upload:
            matches = [self._ending.get(_tails(unquote(name))[0]) for name in upload.groups()]
        else:
            matches = [*map(self._whole.get, tails), self._ending.get(tails[0])]
        files = next(filter(None, matches), [])
        if len(files) > 1:
            raise KdedgeError(f"{cell} could be {some([file.name for file in files])}. Put its folder in the table.")
        return files[0].path if files else None


def _tails(path: str) -> List[str]:
    parts = key(path).replace(" ", "_").split("/")  # uploading turns spaces into underscores
    parts = [part for part in parts if part != "."] or parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


def require_found(table: Path, root: Path, items: Sequence[Item]) -> None:
    """One message where the paths start elsewhere. A few lost files are left to be listed as unreadable."""
    lost = [item for item in items if not os.path.exists(item.path)]
    # A device may hold the test images alone.
    if len(lost) > len(items) / 2 and not any(item.split == "test" and os.path.exists(item.path) for item in items):
        raise KdedgeError(
            f"{len(lost)} of the {len(items)} images in {as_text(table)} are not found from {as_text(root)}. "
            f"The first was looked for at {as_text(lost[0].path)}. Give the images' folder with --images FOLDER."
        )
