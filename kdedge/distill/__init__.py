"""Train a teacher, a baseline and a distilled student."""

from typing import TYPE_CHECKING

from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.distill.stage import distill as distill
    from kdedge.distill.tuning import tune as tune

export_lazily(__name__, distill="kdedge.distill.stage", tune="kdedge.distill.tuning")
