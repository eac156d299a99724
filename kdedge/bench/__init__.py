"""The gate: a bundle's accuracy and speed against a line's limits."""

from typing import TYPE_CHECKING

from kdedge.lazy import export_lazily

if TYPE_CHECKING:
    from kdedge.bench.checks import Limits as Limits
    from kdedge.bench.comparing import compare as compare
    from kdedge.bench.gate import bench as bench
    from kdedge.bench.limits_file import read_limits as read_limits

export_lazily(
    __name__,
    bench="kdedge.bench.gate",
    compare="kdedge.bench.comparing",
    Limits="kdedge.bench.checks",
    read_limits="kdedge.bench.limits_file",
)
