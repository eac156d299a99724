"""A report's other forms: JUnit XML for a CI server and CSV for a spreadsheet."""

import csv
import io
import re
from pathlib import Path
from typing import Any, Optional, Sequence
from xml.etree import ElementTree

from kdedge.bench.text import describe
from kdedge.edge.bundle import MANIFEST
from kdedge.edge.measures import Answer
from kdedge.edge.report import FAIL, INCONCLUSIVE, PAGE_MARK, Report
from kdedge.files import PathLike, write_bytes, write_text
from kdedge.outputs import clear_files

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ELEMENTS = {FAIL: "failure", INCONCLUSIVE: "error"}  # a skipped test would leave the build green


def clear(outputs: Sequence[Optional[PathLike]], bundle: PathLike, *inputs: Optional[PathLike]) -> None:
    """Remove an earlier gate's files, so that its PASS cannot be taken for the result of one that breaks off.

    The first of `outputs` is the report, whose page goes with it.
    """
    clear_files(outputs, [Path(bundle, MANIFEST), *inputs])
    page = Path(outputs[0]).with_suffix(".html") if outputs[0] else None
    if page and page.is_file() and PAGE_MARK.encode() in page.read_bytes():
        page.unlink()


def write_junit(path: PathLike, report: Report) -> None:
    def add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
        texts = {name: _NOT_XML.sub("\ufffd", str(value)) for name, value in attributes.items()}
        return ElementTree.SubElement(parent, tag, texts)

    verdicts = [check.verdict for check in report.checks]
    counts = {"tests": len(verdicts), "failures": verdicts.count(FAIL), "errors": verdicts.count(INCONCLUSIVE)}
    root = ElementTree.Element("testsuites")
    suite = add(root, "testsuite", name="kdedge", timestamp=report.created.rstrip("Z"), **counts)
    properties = add(suite, "properties")
    facts = {name: getattr(report, name) for name in ("verdict", "release_id", "backend", "precision")}
    facts.update(images=report.scores.images)
    for name, value in {**facts, "device": report.machine["device"], "data_hash": report.data.hash}.items():
        add(properties, "property", name=name, value=value)
    for check in report.checks:
        case = add(suite, "testcase", classname="kdedge.bench", name=check.name)
        if check.verdict in _ELEMENTS:
            add(case, _ELEMENTS[check.verdict], type=check.verdict, message=describe(check))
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
