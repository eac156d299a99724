"""The engine build, which goes to the device and so stays valid on Python 3.6. `bundling/` does not."""

from typing import TYPE_CHECKING

from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.export.bundling.stage import export as export
    from kdedge.export.engine import build_engine as build_engine

export_lazily(__name__, export="kdedge.export.bundling.stage", build_engine="kdedge.export.engine")
