"""The gate and `compare`. This folder goes to the device, so it stays valid on Python 3.6."""

from typing import TYPE_CHECKING

from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.bench.comparing import compare as compare
    from kdedge.bench.gate import bench as bench
    from kdedge.bench.limits import Limits as Limits
    from kdedge.bench.limits_file import read_limits as read_limits

export_lazily(
    __name__,
    bench="kdedge.bench.gate",
    compare="kdedge.bench.comparing",
    Limits="kdedge.bench.limits",
    read_limits="kdedge.bench.limits_file",
)
