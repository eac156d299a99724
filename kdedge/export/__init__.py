"""From a run to a bundle, and on the device from a bundle to a TensorRT engine."""

from typing import TYPE_CHECKING

from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.export.bundling import export as export
    from kdedge.export.engine import build_engine as build_engine

export_lazily(__name__, export="kdedge.export.bundling", build_engine="kdedge.export.engine")
