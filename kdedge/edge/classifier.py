"""The classifier that runs on the line."""

import os
import time
from typing import Any, Dict, Optional, Tuple, Union

import numpy as np

from kdedge.edge.backends import open_backend
from kdedge.edge.bundle import Bundle
from kdedge.edge.decision import Output, Prediction
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.pixels import to_pixels
from kdedge.errors import KdedgeError
from kdedge.files import PathLike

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
        self._backend = open_backend(self.bundle, backend, precision, threads)
        self.backend: str = self._backend.name
        self.precision: str = self._backend.precision
        self.engine: Optional[Dict[str, Any]] = getattr(self._backend, "record", None)  # TensorRT's version, GPU, hash
        self.release_id = self.bundle.release_id(self.precision)
        self.decide = self.bundle.rule(self.precision)
        self.threshold = self.decide.threshold
        preprocess = self.bundle.preprocess
        for _ in range(WARM_UP_FRAMES):
            logits = self.infer(np.zeros((preprocess.channels, preprocess.height, preprocess.width), np.uint8)).logits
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
        return pixels, self.bundle.manifest.familiar.reason(pixels, 8 * frame.itemsize if white is None else None)

    def infer(self, pixels: np.ndarray) -> Output:
        """The second stage; `decide` is the third. Returns once the output is in host memory."""
        return self._backend.infer(pixels)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()
