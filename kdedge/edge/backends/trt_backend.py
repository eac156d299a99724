"""The TensorRT back end, on the GPU."""

import numpy as np

from kdedge.edge.backends import engines
from kdedge.edge.backends.gpu import open_gpu
from kdedge.edge.bundle import Bundle
from kdedge.edge.decision import Output
from kdedge.errors import KdedgeError


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, bundle: Bundle, precision: str = "auto") -> None:
        gpu = open_gpu()
        if precision != "auto":
            bundle.precision(precision)
        try:
            self.precision = _choose(bundle, precision)
            self.record, plan = engines.read_engine(bundle, self.precision, gpu)
            for name in engines.graph_names(bundle, self.precision):
                bundle.read(name)  # new weights under the old name must not leave the old ones running
            self._session, _ = engines.open_checked(bundle, self.precision, gpu, plan)
        except KdedgeError as error:
            raise KdedgeError(f"{error} {engines.rebuild_advice(bundle, precision)}") from None

    def infer(self, pixels: np.ndarray) -> Output:
        return self._session.infer(pixels)

    def close(self) -> None:
        self._session.close()


def _choose(bundle: Bundle, precision: str) -> str:
    """`auto` is the engine that was fastest when built, among those whose precision keeps the accuracy."""
    built = engines.built(bundle)
    if precision != "auto":
        if precision not in built:
            raise KdedgeError(f"{bundle.folder} has no {precision} engine.")
        return precision
    fit = [name for name in built if name in bundle.precisions and not bundle.precisions[name].unfit]
    if not fit:
        kind = f"only an engine that `auto` never takes ({', '.join(built)})" if built else "no finished engine"
        raise KdedgeError(f"{bundle.folder} has {kind}.")
    return min(fit, key=lambda name: engines.read_record(bundle, name)["infer_ms"])
