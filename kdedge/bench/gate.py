"""The gate from end to end: score the unseen images, time the frames, judge, and write the evidence."""

import logging
import math
import time
from typing import Any, Dict, Optional, Sequence

from kdedge import __version__
from kdedge.bench.checks import not_checked, overall, run_checks
from kdedge.bench.evaluation import Evaluation, kinds_of
from kdedge.bench.evidence import clear, write_junit
from kdedge.bench.limits import Limits
from kdedge.bench.timing import Timing
from kdedge.edge import board
from kdedge.edge.classifier import Classifier
from kdedge.edge.images.items import Selection
from kdedge.edge.measures import Answer, score
from kdedge.edge.parts import memory
from kdedge.edge.report import GatedBundle, GatedData, LeftOut, Report
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, write_csv, write_json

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
    clear(report, junit, csv, data)
    if duration is not None and not 0 < duration < math.inf:
        raise KdedgeError(f"--duration is a number of seconds above 0, not {duration:g}.")
    with Classifier(bundle, backend, precision, threads) as classifier:
        kinds = kinds_of(classifier.classes, classifier.bundle.good, new_defects)
        limits.fit(kinds, classifier.bundle.good)
        evaluation, timing = Evaluation(classifier, data, selection, kinds), Timing(limits)
        outcome, interrupted = None, False
        try:
            log.info("Scoring on %s, %s.", classifier.backend, classifier.precision)
            evaluation.run()
            outcome = evaluation.outcome()
            _require_evidence(*outcome)
            log.info("Timing%s.", f" for {duration:g} s" if duration else "")
            timing.run(classifier, evaluation.frames, duration)
        except KeyboardInterrupt:
            interrupted = True
    answers, gated_data, left_out = outcome or evaluation.outcome()
    speed = timing.figures(evaluation.decoding)
    if speed:
        frame, unlike_line = evaluation.frames_in_words()
        speed = speed._replace(frame=frame, unlike_line=unlike_line)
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
            manifest.stress,
        ),
        machine=board.describe(),
        data=gated_data,
        left_out=left_out,
        scores=score(answers, gated.classes, gated.good, limits.confidence, kinds),
        unfamiliar_false_rejects=sum(_rejected_as_unfamiliar(entry, classifier) for entry in answers),
        cold_start_ms=classifier.cold_start_ms,
        fps=timing.fps(),
        latency_ms=timing.latency.figures(),
        timing=speed,
        answers=answers,
        usual=evaluation.usual(answers),
    )
    checks = run_checks(result, limits)
    gaps = list(not_checked(result, limits, remembers=memory.FILE in gated.files))
    result = result._replace(verdict=overall(checks), checks=checks, not_checked=gaps)
    if csv:
        write_csv(csv, [Answer._fields, *answers])
    if junit:
        write_junit(junit, result)
    if report:
        write_json(report, result.as_json())
    return result


def _require_evidence(answers: Sequence[Answer], data: GatedData, left_out: LeftOut) -> None:
    if not answers:
        raise KdedgeError(
            f"No image in {data.root} counts: the model was trained or tuned on {left_out.seen} of them or their "
            f"parts, and {len(left_out.unreadable)} cannot be read. Give it images of other parts. "
            f"{data.group_advice or ''}"
        )


def _rejected_as_unfamiliar(entry: Answer, classifier: Classifier) -> bool:
    """Whether it is a good part that its score alone would have let through."""
    passable = entry.not_good is not None and entry.not_good <= classifier.threshold
    return passable and not entry.accepted and entry.truth in classifier.bundle.good
