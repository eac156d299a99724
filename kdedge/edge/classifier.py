"""The classifier that runs on the line."""

import os
import time
from typing import Any, Dict, NamedTuple, Optional, Union

import numpy as np

from kdedge.edge.backends import open_backend
from kdedge.edge.bundle import REPORT, Bundle, passed_gate
from kdedge.edge.decision import Box, Output, Prediction
from kdedge.edge.drift import Band, Drift, Monitor, signals_of
from kdedge.edge.familiar import Look, is_misfit, look_of
from kdedge.edge.feeds.stream import Frame
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.pixels import to_pixels
from kdedge.edge.locate import locate
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, blaming
from kdedge.records import load

WARM_UP_FRAMES = 3


class Prepared(NamedTuple):
    pixels: np.ndarray  # the network's input
    reason: Optional[str]  # why the frame is unfamiliar, if that shows already
    look: Look
    region: Box  # of the frame, that the pixels show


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
        self.rule = self.bundle.rule(self.precision)
        self.threshold = self.rule.threshold
        self._monitor = Monitor(self._as_gated() or self.bundle.precision(self.precision).usual)
        preprocess = self.bundle.preprocess
        for _ in range(WARM_UP_FRAMES):
            logits = self.infer(np.zeros((preprocess.channels, preprocess.height, preprocess.width), np.uint8)).logits
        if logits.shape != (len(self.classes),):
            raise KdedgeError(f"{bundle} is damaged: {len(self.classes)} classes, but {logits.size} outputs.")
        self.cold_start_ms = 1000 * (time.perf_counter() - started)

    def _as_gated(self) -> Optional[Dict[str, Band]]:
        """Refuse a release that differs from the report kept in it, and return what that gate found usual."""
        report = passed_gate(self.bundle.folder)
        if report and report.get("release_id") != self.release_id:
            self.close()
            raise KdedgeError(
                f"The {REPORT} in {self.bundle.folder} passed release {report.get('release_id')} in "
                f"{report.get('precision')}, and this is {self.release_id} in {self.precision}. Put back what was "
                "gated, or move that report away and gate the bundle again."
            )
        with blaming(self.bundle.folder / REPORT):
            return load(Dict[str, Band], report["usual"]) if report and report.get("usual") else None

    def predict(
        self, image: Union[PathLike, np.ndarray, Frame], order: Optional[str] = None, white: Optional[float] = None
    ) -> Prediction:
        """Classify a file, an array or a stream's frame.

        A colour array needs `order`, "rgb" or "bgr", and a float one needs `white`.
        """
        if isinstance(image, np.ndarray):
            prepared = self.prepare(image, order, white)
        elif isinstance(image, Frame):
            prepared = self.prepare(image.image, "bgr")
            prepared = prepared._replace(reason=image.reason or prepared.reason)
        elif isinstance(image, (str, os.PathLike)):
            prepared = self.prepare(read_image(image), "bgr")
        else:
            raise KdedgeError(f"predict takes a path or a NumPy array, not {type(image).__name__}.")
        return self.decide(self._backend.infer(prepared.pixels), prepared)

    def drift(self) -> Drift:
        """Rolling means of the last few hundred frames, and which of them have left what the gate saw."""
        return self._monitor.drift()

    def prepare(self, frame: np.ndarray, order: Optional[str] = None, white: Optional[float] = None) -> Prepared:
        """The first of predict's three stages."""
        preprocess, familiar = self.bundle.preprocess, self.bundle.manifest.familiar
        misfit = familiar.misfit(frame, 8 * frame.itemsize if white is None else None, preprocess)
        preprocess = preprocess._replace(roi=None) if misfit and familiar.formats else preprocess
        pixels = to_pixels(frame, preprocess, order, white)
        look = look_of(pixels)
        region = preprocess.roi or (0, 0, frame.shape[1], frame.shape[0])
        return Prepared(pixels, misfit or familiar.reason(pixels, look), look, region)

    def infer(self, pixels: np.ndarray) -> Output:
        """The second stage; `decide` is the third. Returns once the output is in host memory."""
        return self._backend.infer(pixels)

    def decide(self, output: Output, prepared: Prepared) -> Prediction:
        prediction = self.rule(output, prepared.reason)
        if is_misfit(prediction.reason):  # its map is of another picture than the network knows
            prediction = prediction._replace(defect_map=None)
        if prediction.defect_map is not None and not prediction.accepted:
            prediction = prediction._replace(
                where=locate(prediction.defect_map, prepared.region, self.bundle.preprocess)
            )
        self._monitor.add(signals_of(prepared.look, output, prediction))
        return prediction

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()
