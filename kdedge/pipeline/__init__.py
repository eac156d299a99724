"""`kdedge run`: distil, export and gate, into DIR/run, DIR/bundle and DIR/report.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kdedge.bench import Limits, bench
from kdedge.bench.evidence import clear
from kdedge.distill import distill
from kdedge.distill.device import leads
from kdedge.edge.images.items import Selection
from kdedge.export import export
from kdedge.export.bundling.stage import require_bundle_folder
from kdedge.export.bundling.threshold import Targets
from kdedge.files import PathLike
from kdedge.outputs import require_apart, require_file
from kdedge.report import report
from kdedge.runs.run import Run

_TARGETS = ("target_escape", "target_false_reject", "threshold")


def run(
    data: PathLike,
    out: PathLike,
    limits: Limits = Limits(),
    resume: bool = False,
    overwrite: bool = False,
    exporting: Mapping[str, Any] | None = None,
    shrinking: Mapping[str, Any] | None = None,
    **settings: Any,
) -> dict[str, Any] | None:
    """Returns the gate's report; under `torchrun`, only the first rank does.

    `settings` go to `distill` and `exporting` to `export`. With `shrinking`, which goes to `shrink`,
    the bundle is made from DIR/shrunk. Unless `exporting` sets the threshold, it follows from the limits.
    """
    folder, exporting = Path(out), dict(exporting or {})
    if all(exporting.get(name) is None for name in _TARGETS):
        exporting |= _targets_of(limits)
    verdict = folder / "report.json"
    require_apart(folder, data)
    require_file(verdict, "report")
    require_file(verdict.with_suffix(".html"), "page")
    require_bundle_folder(folder / "bundle")

    def ready(planned: Run) -> None:
        """Before any training: refuse limits that cannot apply, and let no earlier verdict outlive its model."""
        limits.fit(planned.classes, planned.good)
        escape, false_reject, threshold = map(exporting.get, _TARGETS)
        Targets(escape, false_reject, threshold).check(planned.good)
        clear(verdict)

    trained = distill(data, folder / "run", resume, overwrite, ready=ready, **settings)
    if not leads():
        return None
    report(trained.folder)
    if shrinking is not None:
        from kdedge.shrink import shrink

        shrinking = {"device": settings.get("device"), **shrinking}
        trained = shrink(trained.folder, folder / "shrunk", resume=resume, overwrite=overwrite, **shrinking)
    bundle = export(trained.folder, folder / "bundle", **exporting)
    found = bench(bundle.folder, data, limits, selection=Selection(images=trained.settings.images), report=verdict)
    report(verdict, trained.folder)
    return found


def _targets_of(limits: Limits) -> dict[str, Any]:
    """Limits that no threshold meets are for the gate to fail, with its report, and no error."""
    escape = min(
        (each for each in (limits.max_escape, *limits.max_escape_of.values()) if each is not None), default=None
    )
    rates = zip(_TARGETS, (escape, limits.max_false_reject))
    return {name: max(rate, 1e-3) for name, rate in rates if rate is not None and rate < 100} | {"nearest": True}
