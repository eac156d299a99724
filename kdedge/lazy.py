"""Package attributes that are imported on first use, so that `--help` and `doctor` load neither NumPy nor PyTorch."""

import importlib
import sys
from types import ModuleType
from typing import Any


def export_lazily(package: str, **homes: str) -> None:
    """Make each keyword an attribute of `package`, taken from the module that its value names."""

    class Lazy(ModuleType):  # Python 3.6 has no module-level __getattr__
        def __getattr__(self, name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            return getattr(importlib.import_module(homes[name]), name)

    sys.modules[package].__class__ = Lazy
