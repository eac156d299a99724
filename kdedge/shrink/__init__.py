"""Search for the fastest model that keeps a run's accuracy."""

from typing import TYPE_CHECKING

from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.shrink.stage import shrink as shrink

export_lazily(__name__, shrink="kdedge.shrink.stage")
