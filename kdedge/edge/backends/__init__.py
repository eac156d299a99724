"""Run a bundle's graph. This folder goes to the device, so it stays valid on Python 3.6."""

from typing import TYPE_CHECKING, Optional, Union

from kdedge.edge.backends.onnx_backend import OnnxBackend, fastest_backend
from kdedge.edge.bundle import ENGINES, GRAPHS, Bundle
from kdedge.errors import KdedgeError

if TYPE_CHECKING:
    from kdedge.edge.backends.trt_backend import TensorRTBackend

# A back end has a `name` and a `precision`, `infer(pixels) -> Output`, which threads may share, and `close()`.
Backend = Union[OnnxBackend, "TensorRTBackend"]


def open_backend(bundle: Bundle, name: str, precision: str, threads: Optional[int]) -> Backend:
    """`auto` is TensorRT where the bundle has an engine. One that will not load is an error, never a fall back."""
    if name == "tensorrt" or (name == "auto" and _has_engine(bundle)):
        from kdedge.edge.backends.trt_backend import TensorRTBackend

        return TensorRTBackend(bundle, precision)
    if name not in ("auto", "onnxruntime"):
        raise KdedgeError(f"The back end is auto, onnxruntime or tensorrt, not {name!r}.")
    precision = bundle.manifest.cpu_precision if precision == "auto" else precision
    bundle.precision(precision)
    graph = bundle.read(GRAPHS[precision])
    return fastest_backend(graph, precision) if threads is None else OnnxBackend(graph, precision, threads)


def _has_engine(bundle: Bundle) -> bool:
    """A record whose engine has gone counts too: that is an error, not a reason to use the CPU."""
    return any(path.suffix in (".engine", ".json") for path in (bundle.folder / ENGINES).glob("*"))
