"""The gate from end to end: score the unseen images, time the frames, judge, and write the evidence."""

import logging
import math
import time
from typing import Any, Dict, Optional, Sequence

from kdedge import __version__
from kdedge.bench.checks import Limits, Report, overall, run_checks
from kdedge.bench.evidence import clear, write_csv, write_junit
from kdedge.bench.images import Examination, kinds_of
from kdedge.bench.timing import Timing
from kdedge.data.items import Selection
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, fingerprint, write_json
from kdedge.runtime import board
from kdedge.runtime.classifier import Classifier
from kdedge.runtime.scoring import REPORT_FORMAT, score

log = logging.getLogger(__name__)


def bench(
    bundle: PathLike,
    data: PathLike,
    limits: Limits = Limits(),
    *,
    report: Optional[PathLike] = None,
    junit: Optional[PathLike] = None,
    csv: Optional[PathLike] = None,
    duration: Optional[float] = None,
    selection: Selection = Selection(),
    new_defects: Sequence[str] = (),
    backend: str = "auto",
    precision: str = "auto",
    threads: Optional[int] = None,
) -> Report:
    """Gate `bundle` on the images of `data` that it has not seen, and return the report.

    `report`, `junit` and `csv` are files to write. After Ctrl-C the report holds what was measured, and is no PASS.
    """
    clear([report, junit, csv], bundle, data)
    if duration is not None and not 0 < duration < math.inf:
        raise KdedgeError(f"--duration is a number of seconds above 0, not {duration:g}.")
    with Classifier(bundle, backend, precision, threads) as classifier:
        kinds = kinds_of(classifier.classes, classifier.bundle.good, new_defects)
        limits.fit(kinds, classifier.bundle.good)
        examination, timing, interrupted = Examination(classifier), Timing(limits), False
        try:
            examination.choose(data, selection, kinds)
            log.info("Scoring on %s, %s.", classifier.backend, classifier.precision)
            examination.run()
            log.info("Timing%s.", f" for {duration:g} s" if duration else "")
            timing.run(classifier, examination.frames, duration)
        except KeyboardInterrupt:
            interrupted = True
    answers = sorted(examination.answers, key=lambda entry: entry.path)
    result = {
        "format": REPORT_FORMAT,
        "verdict": None,
        "checks": [],
        "interrupted": interrupted,
        "limits": limits.as_dict(),
        **_provenance(classifier),
        "data": {
            "root": examination.root,
            "split": examination.split,
            "parts": len({entry.part for entry in answers}),
            "hash": fingerprint(sorted((entry.hash, entry.truth) for entry in answers)),
        },
        "left_out": examination.left_out,
        **score(answers, classifier.classes, classifier.bundle.good, limits.confidence, kinds),
        "unfamiliar_false_rejects": examination.rejected_as_unfamiliar,
        "cold_start_ms": classifier.cold_start_ms,
        "fps": timing.fps(),
        "latency_ms": timing.latency.figures(),
        "timing": timing.figures(examination.decoding),
        "answers": [entry._asdict() for entry in answers],
    }
    checks = run_checks(result, limits)
    result.update(verdict=overall(checks), checks=[check._asdict() for check in checks])
    if csv:
        write_csv(csv, answers)
    if junit:
        write_junit(junit, result)
    if report:
        write_json(report, result)
    return result


def _provenance(classifier: Classifier) -> Dict[str, Any]:
    """What was tested, where and when."""
    bundle = classifier.bundle
    return {
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "kdedge": __version__,
        "release_id": classifier.release_id,
        "backend": classifier.backend,
        "precision": classifier.precision,
        "engine": classifier.engine,
        "threshold": classifier.threshold if bundle.good else None,
        "bundle": {
            "path": as_text(bundle.folder.absolute()),
            "input": f"{bundle.preprocess.width}x{bundle.preprocess.height}",
            **{name: bundle.manifest.get(name) for name in ("network", "architecture", "run", "summary")},
        },
        "machine": board.describe(),
    }
