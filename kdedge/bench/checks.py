"""The limits of a line, and the checks that hold a report's figures against them. A new check goes here alone."""

import math
import re
from difflib import get_close_matches
from typing import Any, Callable, Dict, Iterable, Iterator, List, Mapping, NamedTuple, Optional

from kdedge.data.names import match_classes
from kdedge.errors import KdedgeError, some
from kdedge.runtime.wording import amount
from kdedge.stats import trials_to_settle

PASS, FAIL, INCONCLUSIVE = "PASS", "FAIL", "INCONCLUSIVE"
Report = Dict[str, Any]


class Setting(NamedTuple):
    """A number among the limits. Its flag, its key in a file and its help all come from this."""

    unit: str
    help: str
    allows: Callable[[float], bool]
    expected: str
    default: Optional[float]


def _positive(unit: str, help: str) -> Any:
    return Setting(unit, help, lambda value: 0 < value < math.inf, "a number above 0", None)


def _percent(help: str, gap: float = 0, default: Optional[float] = None) -> Any:
    """Values between 0 and `gap` are refused: 0.95, meant as a fraction, would pass any model."""
    expected = f"in percent, from {gap:g} to 100" + (", such as 95" if gap else "")
    return Setting("%", help, lambda value: value == 0 or gap <= value <= 100, expected, default)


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
    confidence = _percent("of the bounds; 0 judges the observed values alone (default 95)", gap=50, default=95.0)

    def __init__(
        self, *, max_escape_of: Optional[Mapping[str, float]] = None, device: Optional[str] = None, **numbers: Any
    ) -> None:
        """`max_escape_of` limits single kinds of defect. On any other than `device`, speed proves nothing."""
        for name, value in numbers.items():
            if value is not None or name not in SETTINGS:
                validate(name, value)
        for name, setting in SETTINGS.items():
            setattr(self, name, setting.default if numbers.get(name) is None else float(numbers[name]))
        self.max_escape_of = {kind: validate("max_escape", limit) for kind, limit in (max_escape_of or {}).items()}
        self.device = device
        if device is not None and not _words(device).strip():
            raise KdedgeError("device needs a name, such as 'Jetson Nano'.")
        if self.confidence > 99.9999:
            raise KdedgeError("No test gives a confidence of 100%. Use 95 or 99.")
        if self.line_rate is None and (self.deadline or self.max_missed):
            raise KdedgeError("deadline and max_missed apply to a paced run. Give line_rate too.")

    def as_dict(self) -> Dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and value != {}}

    def fit(self, classes: List[str], good: List[str]) -> None:
        """Refuse limits that a model with these classes could never be held to."""
        if not good and (self.max_escape is not None or self.max_false_reject is not None or self.max_escape_of):
            raise KdedgeError("Escapes and false rejects need a model that was trained with --good CLASS.")
        match_classes(self.max_escape_of, [name for name in classes if name not in good], "The limit on a defect kind")


SETTINGS: Dict[str, Setting] = {name: value for name, value in vars(Limits).items() if isinstance(value, Setting)}


def setting_named(name: str, hint: str = "") -> Setting:
    if name not in SETTINGS:
        known = [*SETTINGS, "device", "max_escape.KIND"]
        guess = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, 1))
        raise KdedgeError(f"{name!r} is not a limit.{guess} The limits are {', '.join(known)}.{hint}")
    return SETTINGS[name]


def validate(name: str, value: Any) -> float:
    setting = setting_named(name)
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not setting.allows(value):
        raise KdedgeError(f"{name} is {setting.expected}, not {value!r}.")
    return float(value)


class Check(NamedTuple):
    name: str
    title: str
    unit: str
    at_least: bool  # the limit is a floor, not a ceiling
    limit: float
    observed: Optional[float]
    bound: Optional[float]
    verdict: str
    more_images: Optional[int] = None  # that would settle an INCONCLUSIVE rate
    note: Optional[str] = None


def judge(
    name: str,
    title: str,
    unit: str,
    limit: float,
    observed: Optional[float],
    bound: Optional[float],
    at_least: bool = False,
) -> Check:
    """FAIL where the observed value misses the limit, PASS where its bound meets it, and otherwise INCONCLUSIVE."""

    def meets(value: Optional[float]) -> bool:
        return value is not None and (value >= limit if at_least else value <= limit)

    verdict = INCONCLUSIVE if observed is None else FAIL if not meets(observed) else PASS
    verdict = INCONCLUSIVE if verdict == PASS and not meets(bound) else verdict
    return Check(name, title, unit, at_least, limit, observed, bound, verdict)


def overall(checks: Iterable[Check]) -> Optional[str]:
    verdicts = {check.verdict for check in checks}
    return next((verdict for verdict in (FAIL, INCONCLUSIVE, PASS) if verdict in verdicts), None)


def run_checks(report: Report, limits: Limits) -> List[Check]:
    checks = [*_quality(report, limits), *(_on_device(check, report, limits) for check in _speed(report, limits))]
    if report["interrupted"]:  # what was not measured could have undone any PASS
        unfinished: Dict[str, Any] = {"verdict": INCONCLUSIVE, "note": "Met until the gate was stopped."}
        checks = [check._replace(**unfinished) if check.verdict == PASS else check for check in checks]
    if checks or report["interrupted"]:
        checks += soundness(report)
    return checks


def soundness(report: Report) -> Iterator[Check]:
    """What stands in the way of a PASS whatever the limits are."""
    invalid = report["invalid"] + (report["timing"]["invalid"] if report["timing"] else 0)
    unreadable = [image["path"] for image in report["left_out"]["unreadable"]]
    if invalid:
        note = "The model returned NaN or infinity. Such a part is rejected; export again, or try another precision."
        yield Check("valid_outputs", "Invalid outputs", "", False, 0, invalid, invalid, FAIL, note=note)
    if unreadable:
        note = f"Mend or replace {some(unreadable, 3)}, or leave them out on purpose with --exclude."
        count = len(unreadable)
        yield Check("readable", "Unreadable images", "", False, 0, count, count, INCONCLUSIVE, note=note)
    if report["interrupted"]:
        note = "The gate was stopped before its end. Run it again."
        yield Check("complete", "Interruptions", "", False, 0, 1, 1, INCONCLUSIVE, note=note)


def _quality(report: Report, limits: Limits) -> Iterator[Check]:
    def errors(name: str, title: str, limit: float, rate: Dict[str, Any]) -> Check:
        check = judge(name, title, "%", limit, rate["observed"], rate["bound"])
        return _settling(check, rate, limit, limits.confidence)

    if limits.min_accuracy is not None:
        wrong = report["wrong_label"]
        bound = None if wrong["bound"] is None else round(100 - wrong["bound"], 9)
        check = judge("min_accuracy", "Accuracy", "%", limits.min_accuracy, report["accuracy"], bound, at_least=True)
        missed = [entry["name"] for entry in report["per_class"] if entry["recall"] == 0]
        if missed:
            check = check._replace(verdict=FAIL, note=f"No image of {some(missed)} got the right label.")
        yield _settling(check, wrong, 100 - limits.min_accuracy, limits.confidence)
    if limits.max_escape is not None:
        check = errors("max_escape", "Escapes", limits.max_escape, report["escape"])
        absent = [entry["name"] for entry in report["per_class"] if entry["escape"] and not entry["images"]]
        caveat = f"This says nothing of {some(absent)}, of which no image counts."
        yield check._replace(note=caveat) if absent and check.verdict == PASS else check
    kinds = match_classes(limits.max_escape_of, [entry["name"] for entry in report["per_class"]], "The limits")
    for kind, limit in limits.max_escape_of.items():
        entry = report["per_class"][kinds[kind]]
        yield errors(f"max_escape.{entry['name']}", f"Escapes of {entry['name']}", limit, entry["escape"])
    if limits.max_false_reject is not None:
        yield errors("max_false_reject", "False rejects", limits.max_false_reject, report["false_reject"])


def _settling(check: Check, rate: Dict[str, Any], allowed: float, confidence: float) -> Check:
    """Say what would settle an INCONCLUSIVE rate, of which `allowed` percent may be errors."""
    if check.verdict != INCONCLUSIVE:
        return check
    parts, images = rate["parts"], rate["images"]
    total = trials_to_settle(rate["part_errors"], parts, allowed, confidence)
    proof = (
        f"{parts} parts prove only {amount(check.bound, '%')}." if images else "No image that counts is of this kind."
    )
    if total is None:
        hint = "No number of images proves a perfect rate." if allowed == 0 else "The rate is too close to the limit."
        return check._replace(note=f"{proof} {hint}")
    more = math.ceil((total - parts) * (images / parts if parts else 1))
    pace = "at the same rate of errors" if rate["errors"] else "without an error"
    return check._replace(more_images=more, note=f"{proof} It takes {total} {pace}: {more} more images.")


def _speed(report: Report, limits: Limits) -> Iterator[Check]:
    timing = report["timing"] or {}  # none where the gate was stopped early
    if limits.min_fps is not None:
        worst = timing.get("worst_fps")
        yield judge("min_fps", "Frame rate, worst window", "FPS", limits.min_fps, worst, worst, at_least=True)
    if limits.max_latency is not None:
        observed, bound = timing.get("worst_p99_ms"), timing.get("p99_bound_ms")
        check = judge("max_latency", "Latency, 99th percentile", "ms", limits.max_latency, observed, bound)
        note = "Too few timings to be sure. Time for longer, with --duration, on an idle machine."
        yield check._replace(note=note) if check.verdict == INCONCLUSIVE else check
    if limits.line_rate is not None:
        missed = 100 * timing["missed"] / timing["frames"] if timing else None
        title = f"Missed deadlines at {limits.line_rate:g} FPS"
        yield judge("max_missed", title, "%", limits.max_missed, missed, missed)


def _on_device(check: Check, report: Report, limits: Limits) -> Check:
    here = report["machine"]["device"]
    if limits.device is None or _words(limits.device) in _words(here):
        return check
    return check._replace(verdict=INCONCLUSIVE, note=f"The limits are for {limits.device}, and this is {here}.")


def _words(name: str) -> str:
    """Padded, so that one name is in another only as whole words: "Jetson Nano" is not in "Jetson Orin Nano"."""
    return " " + " ".join(re.findall(r"[^\W_]+", name.lower())) + " "
