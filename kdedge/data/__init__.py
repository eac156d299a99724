"""Find, read, check and split images."""

from typing import TYPE_CHECKING

from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.data.auditing import audit as audit

export_lazily(__name__, audit="kdedge.data.auditing")
