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
from kdedge.export.bundling.calibrate import check_target
from kdedge.files import PathLike
from kdedge.report import report
from kdedge.runs.run import Run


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
    the bundle is made from DIR/shrunk.
    """
    folder, exporting = Path(out), dict(exporting or {})
    verdict = folder / "report.json"

    def ready(planned: Run) -> None:
        """Before any training: refuse limits that cannot apply, and let no earlier verdict outlive its model."""
        limits.fit(planned.classes, planned.good)
        check_target(exporting.get("target_escape"), planned.good)
        clear([verdict], folder / "bundle", data)

    trained = distill(data, folder / "run", resume, overwrite, ready=ready, **settings)
    if not leads():
        return None
    report(trained.folder)
    if shrinking is not None:
        from kdedge.shrink import shrink

        trained = shrink(trained.folder, folder / "shrunk", resume=resume, overwrite=overwrite, **shrinking)
    bundle = export(trained.folder, folder / "bundle", **exporting)
    found = bench(bundle.folder, data, limits, selection=Selection(images=trained.settings.images), report=verdict)
    report(verdict, trained.folder)
    return found
