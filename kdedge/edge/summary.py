"""A run's outcome, as summary.json holds it. A bundle and its reports carry a copy."""

from typing import Dict, NamedTuple, Optional, Sequence

ROLES = ("teacher", "baseline", "student")


class NetworkSummary(NamedTuple):
    architecture: str
    input: str
    val_acc: float
    test_acc: Optional[float]
    val_auc: Optional[float]
    test_auc: Optional[float]
    parameters: int
    size_mb: float
    latency_ms: Optional[float]  # None for a network that does not export
    seconds: float = 0.0  # of training


class Gain(NamedTuple):
    """The student's lead over the baseline, in points of accuracy, with a 95% interval."""

    split: str
    points: float
    low: float
    high: float


class Summary(NamedTuple):
    teacher: Optional[NetworkSummary]
    baseline: Optional[NetworkSummary]
    student: NetworkSummary
    gain: Optional[Gain]
    findings: Sequence[str]
    device: str = ""
    gpu_mb: Optional[int] = None

    @property
    def networks(self) -> Dict[str, NetworkSummary]:
        return {role: getattr(self, role) for role in ROLES if getattr(self, role)}
