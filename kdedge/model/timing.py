"""Frame-to-logits time of graphs on this machine's CPU, for choosing between them."""

import time
from collections.abc import Sequence
from statistics import median

import numpy as np

from kdedge.data.pixels import Preprocess, to_pixels
from kdedge.runtime.onnx_backend import OnnxBackend


def latencies(graphs: Sequence[tuple[bytes, Preprocess]], frame: np.ndarray, rounds: int = 3) -> list[float]:
    """Median milliseconds for each graph, resize included. They take turns, so a busy moment favours none."""
    backends = [(OnnxBackend(graph), spec) for graph, spec in graphs]
    medians: list[list[float]] = [[] for _ in graphs]
    for _ in range(rounds):
        for found, (backend, spec) in zip(medians, backends):
            times: list[float] = []
            while len(times) < 3 or sum(times) < 0.1:
                started = time.perf_counter()
                backend.infer(to_pixels(frame, spec))
                times.append(time.perf_counter() - started)
            found.append(1000 * median(times))
    return [min(found) for found in medians]
