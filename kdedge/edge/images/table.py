"""Labelled images from a CSV of path, label and optionally group and split, as a spreadsheet saves it."""

import csv
import io
import os
from itertools import islice
from pathlib import Path
from typing import Dict, List, Tuple

from kdedge.edge.images.items import Item
from kdedge.edge.images.names import key, split_named
from kdedge.errors import KdedgeError
from kdedge.files import as_text, read_text

_HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "category"),
    "group": ("group", "part", "lot"),
    "split": ("split", "set"),
}
_HEADER_ROWS = 20


def read_table(table: Path) -> List[Item]:
    """Paths are relative to the table's own folder."""
    text = read_text(table)
    items: Dict[str, Item] = {}
    try:
        delimiter, header_row, columns = _find_header(text, table)
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise KdedgeError(f"{table} is not a readable CSV file: {error}.") from None
    header = rows[header_row]
    for number, row in enumerate(rows[header_row + 1 :], header_row + 2):
        if not "".join(row).strip() or row == header:
            continue
        where = f"{table}, row {number}"
        if "".join(row[len(header) :]).strip():
            raise KdedgeError(f"{where} has more cells than the header. Put quotes round a cell with {delimiter!r}.")
        item = _item({name: "".join(row[at : at + 1]).strip() for name, at in columns.items()}, table.parent, where)
        if items.setdefault(item.path, item)._replace(label=item.label) != item or (
            key(items[item.path].label) != key(item.label)
        ):
            raise KdedgeError(f"{where} lists {item.name} again with another label, group or split. Keep one row.")
    unsplit = [item.name for item in items.values() if item.split is None]
    if 0 < len(unsplit) < len(items):
        raise KdedgeError(f"{table} gives no split for {unsplit[0]}. Fill the split column in every row, or in none.")
    return sorted(items.values(), key=lambda item: item.name)


def _find_header(text: str, table: Path) -> Tuple[str, int, Dict[str, int]]:
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for index, row in enumerate(islice(rows, _HEADER_ROWS)):
            cells = ["".join(filter(str.isalnum, key(cell))) for cell in row]
            found = {name: [word for word in words if word in cells] for name, words in _HEADINGS.items()}
            if found["path"] and found["label"]:
                for name, words in found.items():
                    if words and (cells.count(words[0]) > 1 or (len(words) > 1 and words[0] != name)):
                        raise KdedgeError(f"{table} has several columns that could be the {name}. Name one '{name}'.")
                return delimiter, index, {name: cells.index(words[0]) for name, words in found.items() if words}
    raise KdedgeError(
        f"{table} has no header with the columns 'path' and 'label' in its first {_HEADER_ROWS} rows. "
        "'group' and 'split' are optional."
    )


def _item(cells: Dict[str, str], root: Path, where: str) -> Item:
    for column in ("path", "label"):
        if not cells[column]:
            raise KdedgeError(f"{where} has no {column}.")
    split = cells.get("split", "")
    if split and not split_named(split):
        raise KdedgeError(f"{where}: the split {split!r} is not train, val or test.")
    relative = os.path.normpath(os.fsdecode(cells["path"].replace("\\", "/").encode("utf-8")))
    name = as_text(relative).replace(os.sep, "/")
    group = key(cells.get("group", "")) or None
    return Item(os.path.join(str(root), relative), name, cells["label"], split_named(split), group)
