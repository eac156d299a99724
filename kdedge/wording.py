"""Figures and tables as text, alike in the terminal and on the page."""

import re
from typing import Any, Optional, Sequence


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


def one_line(text: str) -> str:
    """With tabs, line breaks and other control characters spelt out, so that a name cannot split a record."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: ascii(found.group())[1:-1], text)


def table(rows: Sequence[Sequence[Any]]) -> str:
    """The first column to the left, the others to the right."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in cells]
    return "\n".join(lines)
