"""Distil, export and gate image classifiers for factory lines."""

from typing import TYPE_CHECKING

from kdedge.errors import KdedgeError as KdedgeError
from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.runtime.classifier import Classifier as Classifier

__version__ = "0.1.0"

export_lazily(__name__, Classifier="kdedge.runtime.classifier")
