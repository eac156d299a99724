"""Labelled images from a CSV of path, label and optionally group and split, as a spreadsheet saves it."""

import csv
import io
import os
from itertools import islice
from pathlib import Path
from typing import Callable, Dict, List, NamedTuple, Optional

from kdedge.edge.images.items import Item
from kdedge.edge.images.names import key, split_named
from kdedge.errors import KdedgeError, some
from kdedge.files import as_text, read_text

_HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "category"),
    "group": ("group", "part", "lot"),
    "split": ("split", "set"),
}
_RARER_HEADINGS = {  # only where the table has none of the above
    "path": ("imagename", "imagefile", "imageurl", "img", "imgpath"),
    "label": ("choice", "choices", "labels", "classname"),
}
_ROW_NUMBERS = ("", "id", "index", "unnamed0")
_TICKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_HEADER_ROWS = 20


class _Layout(NamedTuple):
    delimiter: str
    header: int  # its row
    columns: Dict[str, int]
    classes: List[int]  # in a one-hot table, the columns that are named after classes


def read_table(
    table: Path, root: Path, wanted: Callable[[str], bool], locate: Optional[Callable[[str], Optional[str]]] = None
) -> List[Item]:
    """Paths start from `root`, unless `locate` finds their files."""
    text = read_text(table)
    items: Dict[str, Item] = {}
    try:
        layout = _find_header(text, table)
        rows = _rows(text, layout.delimiter)
    except csv.Error as error:
        raise KdedgeError(f"{table} is not a readable CSV file: {error}.") from None
    header = rows[layout.header]
    for number, row in enumerate(rows[layout.header + 1 :], layout.header + 2):
        if not "".join(row).strip() or row == header:
            continue
        where = f"{table}, row {number}"
        if "".join(row[len(header) :]).strip():
            raise KdedgeError(
                f"{where} has more cells than the header. Put quotes round a cell with {layout.delimiter!r}."
            )
        cells = {name: _cell(row, at) for name, at in layout.columns.items()}
        if not cells["path"]:
            raise KdedgeError(f"{where} has no path.")
        path = cells["path"].replace("\\", "/")
        found = locate(path) if locate else None
        relative = os.path.relpath(found, str(root)) if found else os.path.normpath(os.fsdecode(path.encode("utf-8")))
        name = as_text(relative).replace(os.sep, "/")
        if not wanted(name):
            continue
        labels = [_cell(header, at) for at in layout.classes if _TICKS[key(_cell(row, at))]]
        item = _item(os.path.join(str(root), relative), name, labels or [cells.get("label", "")], cells, where)
        if items.setdefault(item.path, item)._replace(label=item.label) != item or (
            key(items[item.path].label) != key(item.label)
        ):
            raise KdedgeError(f"{where} lists {item.name} again with another label, group or split. Keep one row.")
    unsplit = [item.name for item in items.values() if item.split is None]
    if 0 < len(unsplit) < len(items):
        raise KdedgeError(f"{table} gives no split for {unsplit[0]}. Fill the split column in every row, or in none.")
    return sorted(items.values(), key=lambda item: item.name)


def _rows(text: str, delimiter: str, most: Optional[int] = None) -> List[List[str]]:
    return list(islice(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), most))


def _cell(row: List[str], at: int) -> str:
    return "".join(row[at : at + 1]).strip()


def _heading(cell: str) -> str:
    return "".join(filter(str.isalnum, key(cell)))


def _find_header(text: str, table: Path) -> _Layout:
    tops = [(mark, index, row) for mark in ",;\t|" for index, row in enumerate(_rows(text, mark, _HEADER_ROWS))]
    for delimiter, index, row in tops:
        cells = list(map(_heading, row))
        found = {name: [word for word in words if word in cells] for name, words in _HEADINGS.items()}
        for name, rarer in _RARER_HEADINGS.items():
            found[name] = found[name] or [word for word in rarer if word in cells]
        if not found["path"]:
            continue
        columns = {name: cells.index(words[0]) for name, words in found.items() if words}
        classes = [] if found["label"] else _one_hot(row, _rows(text, delimiter)[index + 1 :], columns, table)
        if found["label"] or classes:
            for name, words in found.items():
                if words and (cells.count(words[0]) > 1 or (len(words) > 1 and words[0] != name)):
                    raise KdedgeError(f"{table} has several columns that could be the {name}. Name one '{name}'.")
            return _Layout(delimiter, index, columns, classes)
    widest = max(([cell.strip() for cell in row if cell.strip()] for _, _, row in tops), key=len, default=[])
    raise KdedgeError(
        f"{table} has no header with the columns 'path' and 'label' in its first {_HEADER_ROWS} rows. Its columns "
        f"seem to be {some(list(map(repr, widest)), 12) or 'none'}. Rename two; 'group' and 'split' are optional."
    )


def _one_hot(header: List[str], rows: List[List[str]], columns: Dict[str, int], table: Path) -> List[int]:
    """The other columns, if they hold nothing but 0 and 1."""
    others = [at for at, cell in enumerate(header) if at not in columns.values() and _heading(cell) not in _ROW_NUMBERS]
    values = {at: {key(_cell(row, at)) for row in rows if row != header} for at in others}
    odd = [(at, value) for at in others for value in sorted(values[at] - set(_TICKS))]
    if odd and sum({"0", "1"} <= each for each in values.values()) > 1:
        raise KdedgeError(
            f"{table} has no column 'label' among {some(header, 12)}. Nor is each column a class, with only 0 and 1: "
            f"{header[odd[0][0]]!r} holds {odd[0][1]!r}. Name the label's column, or remove that value or column."
        )
    return others if not odd and len(others) > 1 else []


def _item(path: str, name: str, labels: List[str], cells: Dict[str, str], where: str) -> Item:
    label, advice = labels[0], f"Give it one class, or leave it out with --exclude '{name}'."
    if len(labels) > 1 or label.startswith(('{"', "[{", '["', "['")):
        raise KdedgeError(f"{where} has several labels, or a list: {some(labels):.80}. {advice}")
    if not label or ("label" not in cells and key(label) == "unlabeled"):  # Roboflow's column for those
        raise KdedgeError(f"{where} has no label. {advice}")
    split = cells.get("split", "")
    if split and not split_named(split):
        raise KdedgeError(f"{where}: the split {split!r} is not train, val or test.")
    return Item(path, name, label, split_named(split), key(cells.get("group", "")) or None)
