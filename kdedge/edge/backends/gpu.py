"""TensorRT and PyCUDA, started once for the whole process."""

import ctypes
import importlib
import logging
from collections import deque
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, Deque, Dict, Iterator

from kdedge.edge import board
from kdedge.edge.advice import install_advice
from kdedge.errors import KdedgeError

log = logging.getLogger(__name__)


class Gpu:
    """The first CUDA device. TensorRT keeps the first logger that it is given, so there is only one of these."""

    def __init__(self, trt: Any, cuda: Any) -> None:
        self.trt, self.cuda = trt, cuda
        if int(trt.__version__.split(".")[0]) < 8:
            raise KdedgeError(f"TensorRT {trt.__version__} is too old. Install 8.0 or later (JetPack 4.6 or later).")
        try:
            cuda.init()
            device = cuda.Device(0)
            self._context = device.retain_primary_context()  # the one that TensorRT and other CUDA libraries use
        except cuda.Error as error:
            raise KdedgeError(
                f"CUDA finds no usable GPU ({error}). Check the NVIDIA driver; on a Jetson the user must be in the "
                "group `video`, and Docker needs `--runtime nvidia`."
            ) from None
        self.memory_mb = device.total_memory() >> 20
        # An engine is valid only where all of these are the same.
        self.identity: Dict[str, Any] = {
            "tensorrt": trt.__version__,
            "gpu": device.name(),
            "sm": "{}.{}".format(*device.compute_capability()),
            # Every Orin has the same name and SM. The count differs between modules, and between power modes.
            "multiprocessors": device.get_attribute(cuda.device_attribute.MULTIPROCESSOR_COUNT),
            "board": board.describe()["board"],
        }
        errors: Deque[str] = deque(maxlen=5)

        class Logger(trt.ILogger):  # type: ignore[name-defined]
            """TensorRT fails by returning None and tells only the logger why. Its own logger writes to stdout."""

            def log(self, severity: Any, msg: str) -> None:
                if int(severity) <= int(trt.Logger.ERROR):
                    errors.append(msg.strip())
                elif severity == trt.Logger.WARNING and "INT64" not in msg:  # harmless for shapes
                    log.warning("TensorRT: %s", msg.strip())

        self._errors = errors
        self.logger = Logger()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make the context current in this thread. PyCUDA aborts the process if one is left pushed."""
        try:
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()
        except self.cuda.Error as error:
            raise KdedgeError(f"CUDA failed: {error}. `kdedge doctor` checks the set-up.") from None

    def start(self, part: str) -> Any:
        """TensorRT's "Builder" or "Runtime"."""
        try:
            started = getattr(self.trt, part)(self.logger)
        except TypeError:  # how the bindings report that the library returned null
            started = None
        return self.require(started, f"start its {part} on this GPU and driver")

    def require(self, result: Any, action: str) -> Any:
        """The result of a TensorRT call; or, where that is None or False, an error with what TensorRT logged."""
        if result is None or result is False:
            reason = " ".join(self._errors).rstrip(".") or "it gave no reason"
            self._errors.clear()
            raise KdedgeError(f"TensorRT could not {action}: {reason}.")
        self._errors.clear()
        return result


_started = lru_cache(maxsize=None)(Gpu)


def open_gpu() -> Gpu:
    # On JetPack 5, large libraries can use up the thread-local storage that a camera needs later. Loading its library
    # first does what opening the camera first would, and queues no stale frames while the engine loads.
    with suppress(OSError):
        ctypes.CDLL(board.CAMERA_LIBRARY)
    modules = []
    for name, title in (("tensorrt", "TensorRT"), ("pycuda.driver", "PyCUDA")):
        try:
            modules.append(importlib.import_module(name))
        except (ImportError, OSError) as error:
            advice = install_advice(name, str(error))
            raise KdedgeError(f"{title} is not installed or does not load ({error}). {advice}") from None
    return _started(*modules)
