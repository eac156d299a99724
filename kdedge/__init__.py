"""Distil, export and gate image classifiers for factory lines.

The modules in this folder go to the device, so they stay valid on Python 3.6.
"""

import os
import sys
from typing import TYPE_CHECKING

from kdedge.errors import KdedgeError as KdedgeError
from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.edge.classifier import Classifier as Classifier
    from kdedge.edge.feeds.stream import Stream as Stream

__version__ = "0.1.0"

# NumPy 1.19.5 dies on a Jetson with an illegal instruction unless OpenBLAS is told the core type.
if hasattr(os, "uname") and os.uname().machine == "aarch64" and sys.version_info < (3, 7):
    os.environ.setdefault("OPENBLAS_CORETYPE", "ARMV8")

# PyTorch's threads spin while they wait for each other. On busy cores that makes training tens of times slower.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

export_lazily(__name__, Classifier="kdedge.edge.classifier", Stream="kdedge.edge.feeds.stream")
