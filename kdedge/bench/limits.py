"""The limits of a line. Each is declared once, here."""

import math
import re
from difflib import get_close_matches
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional

from kdedge.edge.images.names import match_classes
from kdedge.errors import KdedgeError


class Limit(NamedTuple):
    """A number among the limits. Its flag, its key in a file and its help all come from this."""

    unit: str
    help: str
    allows: Callable[[float], bool]
    expected: str
    default: Optional[float]


def _positive(unit: str, help: str) -> Any:
    return Limit(unit, help, lambda value: 0 < value < math.inf, "a number above 0", None)


def _percent(help: str, gap: float = 0, default: Optional[float] = None) -> Any:
    """Values above 0 and up to `gap` are refused: 0.95, meant as a fraction, would pass any model."""
    expected = f"in percent, {'above' if gap else 'from'} {gap:g} and up to 100" + (", such as 95" if gap else "")
    return Limit("%", help, lambda value: value == 0 or gap < value <= 100, expected, default)


class Limits:
    """What the line demands. Rates are in percent and times in milliseconds; None is no limit."""

    min_fps = _positive("FPS", "frames a second, in the worst 10-second window")
    max_latency = _positive("ms", "the 99th percentile of the time from frame to decision")
    min_accuracy = _percent("images with the right label", gap=1)
    max_escape = _percent("defective parts that are accepted")
    max_false_reject = _percent("good parts that are rejected")
    line_rate = _positive("FPS", "feed frames at this rate, and count missed deadlines")
    deadline = _positive("ms", "from when a frame is due until it must be decided (default: until the next is due)")
    max_missed = _percent("frames that may miss their deadline at the line rate (default 0)", default=0.0)
    confidence = _percent("of the bounds; 0 judges the observed values alone (default 95)", gap=49, default=95.0)

    def __init__(
        self,
        *,
        max_escape_of: Optional[Mapping[str, float]] = None,
        device: Optional[str] = None,
        product: Optional[str] = None,
        line: Optional[str] = None,
        **numbers: Any,
    ) -> None:
        """`max_escape_of` limits single kinds of defect. On any other than `device`, speed proves nothing.

        `product` and `line` only name what is gated, on the page.
        """
        for name, value in numbers.items():
            if value is not None or name not in LIMITS:
                validate(name, value)
        for name, declared in LIMITS.items():
            setattr(self, name, declared.default if numbers.get(name) is None else float(numbers[name]))
        self.max_escape_of = {kind: validate("max_escape", limit) for kind, limit in (max_escape_of or {}).items()}
        self.device, self.product, self.line = device, product, line
        if device is not None and not _words(device).strip():
            raise KdedgeError("device needs a name, such as 'Jetson Nano'.")
        if self.confidence > 99.9999:
            raise KdedgeError("No test gives a confidence of 100%. Use 95 or 99.")
        if self.line_rate is None and (self.deadline or self.max_missed):
            raise KdedgeError("deadline and max_missed apply to a paced run. Give line_rate too.")

    def as_dict(self) -> Dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and value != {}}

    def allows_device(self, name: str) -> bool:
        return self.device is None or _words(self.device) in _words(name)

    def fit(self, classes: List[str], good: List[str]) -> None:
        """Refuse limits that a model with these classes could never be held to."""
        if not good and (self.max_escape is not None or self.max_false_reject is not None or self.max_escape_of):
            raise KdedgeError("Escapes and false rejects need a model that was trained with --good CLASS.")
        match_classes(self.max_escape_of, [name for name in classes if name not in good], "The limit on a defect kind")


TEXTS = ("device", "product", "line")
LIMITS: Dict[str, Limit] = {name: value for name, value in vars(Limits).items() if isinstance(value, Limit)}


def limit_named(name: str, hint: str = "") -> Limit:
    if name not in LIMITS:
        known = [*LIMITS, *TEXTS, "max_escape.KIND"]
        guess = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, 1))
        raise KdedgeError(f"{name!r} is not a limit.{guess} The limits are {', '.join(known)}.{hint}")
    return LIMITS[name]


def validate(name: str, value: Any) -> float:
    declared = limit_named(name)
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not declared.allows(value):
        raise KdedgeError(f"{name} is {declared.expected}, not {value!r}.")
    return float(value)


def _words(name: str) -> str:
    """Padded, so that one name is in another only as whole words: "Jetson Nano" is not in "Jetson Orin Nano"."""
    return " " + " ".join(re.findall(r"[^\W_]+", name.lower())) + " "
