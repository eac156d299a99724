"""The classifier that runs on the line."""

import os
import time
from typing import Any, Dict, Optional, Tuple, Union

import numpy as np

from kdedge.data.decode import read_image
from kdedge.data.pixels import to_pixels
from kdedge.errors import KdedgeError
from kdedge.files import PathLike
from kdedge.runtime.bundle import ENGINES, GRAPHS, Bundle
from kdedge.runtime.decision import Decider, Prediction
from kdedge.runtime.onnx_backend import OnnxBackend, fastest_backend

WARM_UP_FRAMES = 3


class Classifier:
    """A bundle, loaded and warmed up. `predict` may be called from several threads.

    `backend="auto"` is TensorRT where the bundle has an engine and ONNX Runtime where it has none.
    An engine that will not load is an error, never a quiet fall back to the CPU.
    """

    def __init__(
        self, bundle: PathLike, backend: str = "auto", precision: str = "auto", threads: Optional[int] = None
    ) -> None:
        started = time.perf_counter()
        self.bundle = Bundle(bundle)
        self.classes = self.bundle.classes
        self._backend = _open_backend(self.bundle, backend, precision, threads)
        self.backend: str = self._backend.name
        self.precision: str = self._backend.precision
        self.engine: Optional[Dict[str, Any]] = getattr(self._backend, "record", None)  # TensorRT's version, GPU, hash
        self.release_id = self.bundle.release_id(self.precision)
        entry = self.bundle.precision(self.precision)
        self.threshold = entry.threshold
        self.decide = Decider(self.classes, self.bundle.good, entry.temperature, entry.threshold)
        spec = self.bundle.preprocess
        for _ in range(WARM_UP_FRAMES):
            logits = self.infer(np.zeros((spec.channels, spec.height, spec.width), np.uint8))
        if logits.shape != (len(self.classes),):
            raise KdedgeError(f"{bundle} is damaged: {len(self.classes)} classes, but {logits.size} outputs.")
        self.cold_start_ms = 1000 * (time.perf_counter() - started)

    def predict(
        self, image: Union[PathLike, np.ndarray], order: Optional[str] = None, white: Optional[float] = None
    ) -> Prediction:
        """Classify a file or an array. A colour array needs `order`, "rgb" or "bgr"; a float one needs `white`."""
        if not isinstance(image, np.ndarray):
            if not isinstance(image, (str, os.PathLike)):
                raise KdedgeError(f"predict takes a path or a NumPy array, not {type(image).__name__}.")
            image, order, white = read_image(image), "bgr", None
        pixels, reason = self.prepare(image, order, white)
        return self.decide(self._backend.infer(pixels), reason)

    def prepare(
        self, frame: np.ndarray, order: Optional[str] = None, white: Optional[float] = None
    ) -> Tuple[np.ndarray, Optional[str]]:
        """The first of predict's three stages: the network's input, and why the frame is unfamiliar if it is."""
        pixels = to_pixels(frame, self.bundle.preprocess, order, white)
        return pixels, self.bundle.familiar.objection(pixels, 8 * frame.itemsize if white is None else None)

    def infer(self, pixels: np.ndarray) -> np.ndarray:
        """The second stage; `decide` is the third. Returns once the logits are in host memory."""
        return self._backend.infer(pixels)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


def _open_backend(bundle: Bundle, backend: str, precision: str, threads: Optional[int]) -> Any:
    if backend not in ("auto", "onnxruntime", "tensorrt"):
        raise KdedgeError(f"The back end is auto, onnxruntime or tensorrt, not {backend!r}.")
    if backend == "tensorrt" or (backend == "auto" and _has_engine(bundle)):
        from kdedge.runtime.trt_backend import TensorRTBackend

        return TensorRTBackend(bundle, precision)
    precision = bundle.cpu_precision if precision == "auto" else precision
    bundle.precision(precision)
    graph = bundle.read(GRAPHS[precision])
    return fastest_backend(graph, precision) if threads is None else OnnxBackend(graph, precision, threads)


def _has_engine(bundle: Bundle) -> bool:
    """A record whose engine has gone counts too: that is an error, not a reason to use the CPU."""
    return any(path.suffix in (".engine", ".json") for path in (bundle.folder / ENGINES).glob("*"))
