"""A report's other forms: JUnit XML for a CI server and CSV for a spreadsheet."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any, Optional, Sequence
from xml.etree import ElementTree

from kdedge.bench.checks import FAIL, INCONCLUSIVE, Report
from kdedge.bench.text import describe
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, write_bytes, write_text
from kdedge.runtime.bundle import MANIFEST
from kdedge.runtime.scoring import PAGE_MARK, Answer

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ELEMENTS = {FAIL: "failure", INCONCLUSIVE: "error"}  # a skipped test would leave the build green


def clear(outputs: Sequence[Optional[PathLike]], bundle: PathLike, *inputs: Optional[PathLike]) -> None:
    """Remove an earlier gate's files, so that its PASS cannot be taken for the result of one that breaks off.

    The first of `outputs` is the report, whose page goes with it.
    """
    taken = {os.path.realpath(path) for path in (Path(bundle, MANIFEST), *inputs) if path}
    for path in (Path(output) for output in outputs if output):
        real = os.path.realpath(path)
        if real in taken or path.is_symlink() or (path.exists() and not path.is_file()):
            raise KdedgeError(f"Cannot write {as_text(path)}: it is an input, another output, or no plain file.")
        taken.add(real)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(str(path.parent), os.W_OK):  # better said now than after a soak
            raise KdedgeError(f"Cannot write {as_text(path)}: its folder is read-only.")
        if path.exists():
            path.unlink()
    page = Path(outputs[0]).with_suffix(".html") if outputs[0] else None
    if page and page.is_file() and PAGE_MARK.encode() in page.read_bytes():
        page.unlink()


def write_junit(path: PathLike, report: Report) -> None:
    def add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
        texts = {name: _NOT_XML.sub("\ufffd", str(value)) for name, value in attributes.items()}
        return ElementTree.SubElement(parent, tag, texts)

    verdicts = [check["verdict"] for check in report["checks"]]
    counts = {"tests": len(verdicts), "failures": verdicts.count(FAIL), "errors": verdicts.count(INCONCLUSIVE)}
    root = ElementTree.Element("testsuites")
    suite = add(root, "testsuite", name="kdedge", timestamp=report["created"].rstrip("Z"), **counts)
    properties = add(suite, "properties")
    facts = {name: report[name] for name in ("verdict", "release_id", "backend", "precision", "images")}
    for name, value in {**facts, "device": report["machine"]["device"], "data_hash": report["data"]["hash"]}.items():
        add(properties, "property", name=name, value=value)
    for check in report["checks"]:
        case = add(suite, "testcase", classname="kdedge.bench", name=check["name"])
        if check["verdict"] in _ELEMENTS:
            add(case, _ELEMENTS[check["verdict"]], type=check["verdict"], message=describe(check))
        else:
            add(case, "system-out").text = _NOT_XML.sub("\ufffd", describe(check))
    write_text(path, '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n")


def write_csv(path: PathLike, answers: Sequence[Answer]) -> None:
    """One row for each image. Without the byte-order mark, Excel takes UTF-8 for the local code page."""
    text = io.StringIO()
    csv.writer(text).writerows([Answer._fields, *([_cell(value) for value in entry] for entry in answers)])
    write_bytes(path, text.getvalue().encode("utf-8-sig"))


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name such as `=1+1` as a formula."""
    return "'" + value if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
