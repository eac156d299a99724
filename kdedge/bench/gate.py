"""The gate from end to end: score the unseen images, time the frames, judge, and write the evidence."""

import logging
import math
import time
from typing import Any, Dict, Optional, Sequence

from kdedge import __version__
from kdedge.bench.checks import overall, run_checks
from kdedge.bench.evaluation import Evaluation, kinds_of
from kdedge.bench.evidence import clear, write_csv, write_junit
from kdedge.bench.limits import Limits
from kdedge.bench.timing import Timing
from kdedge.edge import board
from kdedge.edge.classifier import Classifier
from kdedge.edge.images.items import Selection
from kdedge.edge.measures import score
from kdedge.edge.report import GatedBundle, GatedData, Report
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, fingerprint, write_json

log = logging.getLogger(__name__)


def bench(bundle: PathLike, data: PathLike, limits: Limits = Limits(), **options: Any) -> Dict[str, Any]:
    """`gate`, with the report as its JSON file holds it."""
    return gate(bundle, data, limits, **options).as_json()


def gate(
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
        evaluation, timing, interrupted = Evaluation(classifier), Timing(limits), False
        try:
            evaluation.choose(data, selection, kinds)
            log.info("Scoring on %s, %s.", classifier.backend, classifier.precision)
            evaluation.run()
            log.info("Timing%s.", f" for {duration:g} s" if duration else "")
            timing.run(classifier, evaluation.frames, duration)
        except KeyboardInterrupt:
            interrupted = True
    answers = sorted(evaluation.answers, key=lambda entry: entry.path)
    gated, manifest = classifier.bundle, classifier.bundle.manifest
    result = Report(
        verdict=None,
        checks=[],
        interrupted=interrupted,
        limits=limits.as_dict(),
        created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        kdedge=__version__,
        release_id=classifier.release_id,
        backend=classifier.backend,
        precision=classifier.precision,
        engine=classifier.engine,
        threshold=classifier.threshold if gated.good else None,
        bundle=GatedBundle(
            as_text(gated.folder.absolute()),
            gated.preprocess.size,
            manifest.network,
            manifest.architecture,
            manifest.run,
            manifest.summary,
        ),
        machine=board.describe(),
        data=GatedData(
            evaluation.root,
            evaluation.split,
            len({entry.part for entry in answers}),
            fingerprint(sorted((entry.hash, entry.truth) for entry in answers)),
        ),
        left_out=evaluation.left_out,
        scores=score(answers, gated.classes, gated.good, limits.confidence, kinds),
        unfamiliar_false_rejects=evaluation.rejected_as_unfamiliar,
        cold_start_ms=classifier.cold_start_ms,
        fps=timing.fps(),
        latency_ms=timing.latency.figures(),
        timing=timing.figures(evaluation.decoding),
        answers=answers,
    )
    checks = run_checks(result, limits)
    result = result._replace(verdict=overall(checks), checks=checks)
    if csv:
        write_csv(csv, answers)
    if junit:
        write_junit(junit, result)
    if report:
        write_json(report, result.as_json())
    return result
