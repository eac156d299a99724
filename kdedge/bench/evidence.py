"""A report's other forms: JUnit XML for a CI server and CSV for a spreadsheet."""

import re
from pathlib import Path
from typing import Any, Optional
from xml.etree import ElementTree

from kdedge.bench.text import describe
from kdedge.edge.report import FAIL, INCONCLUSIVE, PAGE_MARK, Report
from kdedge.files import PathLike, write_text
from kdedge.outputs import clear_files, is_ours

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ELEMENTS = {FAIL: "failure", INCONCLUSIVE: "error"}  # a skipped test would leave the build green


def clear(
    report: Optional[PathLike], junit: Optional[PathLike] = None, csv: Optional[PathLike] = None, *inputs: PathLike
) -> None:
    """Remove an earlier gate's files, so that its PASS cannot be taken for the result of one that breaks off."""
    page = Path(report).with_suffix(".html") if report else None
    if page and is_ours(page, "page") and PAGE_MARK.encode() in page.read_bytes():
        page.unlink()
    clear_files({"report": report, "JUnit file": junit, "table of answers": csv}, inputs)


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
    for text in report.not_checked:
        add(properties, "property", name="not_checked", value=text)
    for check in report.checks:
        case = add(suite, "testcase", classname="kdedge.bench", name=check.name)
        if check.verdict in _ELEMENTS:
            add(case, _ELEMENTS[check.verdict], type=check.verdict, message=describe(check))
        else:
            add(case, "system-out").text = _NOT_XML.sub("\ufffd", describe(check))
    write_text(path, '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n")
