"""A report's figures in words, alike in the terminal and on the page."""

from typing import Any, Dict, Optional

_LEFT_OUT = {
    "seen": "that the model was trained or tuned on",
    "other_splits": "outside the test split",
    "excluded": "excluded by a pattern",
    "masks": "masks",
    "unreadable": "unreadable",
}


def amount(value: Optional[float], unit: str = "") -> str:
    if value is None:
        return "-"
    number = f"{value:.0f}" if abs(value) >= 1000 else f"{value:.{4 if abs(value) >= 10 else 3}g}"
    return number + (unit if unit in ("", "%") else " " + unit)


def share(rate: Dict[str, Any]) -> str:
    return f"{rate['errors']} of {rate['images']}" + (f" ({amount(rate['observed'], '%')})" if rate["images"] else "")


def left_out(report: Dict[str, Any]) -> str:
    counts = {**report["left_out"], "unreadable": len(report["left_out"]["unreadable"])}
    return ", ".join(f"{counts[name]} {words}" for name, words in _LEFT_OUT.items() if counts[name]) or "none"
