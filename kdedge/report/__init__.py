"""Plots and the HTML page, drawn from what the stages wrote."""

from typing import TYPE_CHECKING

from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.report.page import report as report

export_lazily(__name__, report="kdedge.report.page")
