"""A report's figures in words, alike in the terminal and on the page."""

from typing import Any, Dict, Optional

_LEFT_OUT = {
    "seen": "that the model was trained or tuned on",
    "other_splits": "outside the test split",
    "excluded": "excluded by a pattern",
    "masks": "masks",
    "unreadable": "unreadable",
}


def amount(value: Optional[float], unit: str = "", exact: bool = False) -> str:
    """Rounded for reading, but never so that a rate looks perfect when it is not. A limit is shown `exact`."""
    if value is None:
        return "-"
    if exact:
        number = f"{value:.10g}"
    elif unit == "%":
        number = f"{value:.{4 if 0 < min(value, 100 - value) < 0.1 else 2}f}"
    else:
        number = f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return number + (unit if unit in ("", "%") else " " + unit)


def share(rate: Dict[str, Any]) -> str:
    return f"{rate['errors']} of {rate['images']}" + (f" ({amount(rate['observed'], '%')})" if rate["images"] else "")


def left_out(report: Dict[str, Any]) -> str:
    counts = {**report["left_out"], "unreadable": len(report["left_out"]["unreadable"])}
    return ", ".join(f"{counts[name]} {words}" for name, words in _LEFT_OUT.items() if counts[name]) or "none"
