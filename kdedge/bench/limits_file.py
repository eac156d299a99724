"""Limits from a text file: one `key = value` to a line, or two columns as a spreadsheet saves them."""

import os
import re
from typing import Any, Dict, Tuple

from kdedge.bench.limits import TEXTS, Limits, limit_named, validate
from kdedge.edge.images.names import key
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, read_text

MAX_BYTES = 1 << 16
_EDGE = " \t\u00a0\"',;|"  # quotes and empty cells
_HEADING = re.compile(r"\[limits\]|sep=.?|(limit|key|name|setting)s?\W+value", re.IGNORECASE)
_LAYOUT = " Begin a title or note with #. A table has just two columns, key and then value."
_COMMENT = re.compile(r"^#|\s#(?!\w*\d)")  # but "Line #3" is a name
_PAIR = re.compile(r"([^=:,;|\t]+)[=:,;|\t](.*)")


def read_limits(*paths: PathLike) -> Limits:
    """All of these files hold. Every line must be understood: one passed over could be a limit that is not held."""
    found: Dict[Tuple[str, str], Any] = {}
    for path in paths:
        if os.path.isfile(path) and os.path.getsize(path) > MAX_BYTES:
            raise KdedgeError(f"{as_text(path)} is not a limits file: it is larger than {MAX_BYTES >> 10} kB.")
        for number, line in enumerate(read_text(path).splitlines(), 1):
            line = _COMMENT.split(line.strip(_EDGE))[0].strip(_EDGE)
            if not line or _HEADING.fullmatch(line):
                continue
            try:
                name, value = _entry(line)
                if found.setdefault(name, value) != value:
                    raise KdedgeError(f"{name[0]} was already given another value, {found[name]}. Keep one line.")
            except KdedgeError as error:
                raise KdedgeError(f"{as_text(path)}, line {number}: {error}") from None
    if all(name in (*TEXTS, "confidence") for name, _ in found):
        names = " with ".join(map(as_text, paths))
        raise KdedgeError(f"{names} holds no limit. Write one to a line, such as `max_escape = 1`.")
    kinds = {kind: value for (_, kind), value in found.items() if kind}
    return Limits(max_escape_of=kinds, **{name: value for (name, kind), value in found.items() if not kind})


def parse_number(name: str, text: str) -> float:
    """A limit as people type it: with or without its unit, and with a decimal point or comma."""
    unit = limit_named(name).unit
    match = re.fullmatch(rf"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*(?:{unit})?", text.strip(), re.IGNORECASE)
    if not match:
        raise KdedgeError(f"{name} is a number, in {unit}, not {text!r}.")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", match.group(1)):
        plain, decimal = match.group(1).replace(",", ""), match.group(1).replace(",", ".")
        raise KdedgeError(f"{name} could be read in two ways. Write {plain} or {decimal}, not {text!r}.")
    return validate(name, float(match.group(1).replace(",", ".")))


def _entry(line: str) -> Tuple[Tuple[str, str], Any]:
    """The limit's name with the kind of defect that it is for, if any, and its value."""
    pair = _PAIR.fullmatch(line)
    if not pair:
        raise KdedgeError(f"{line!r} is not a key with a value, like `max_escape = 1`.{_LAYOUT}")
    name, _, kind = pair.group(1).partition(".")
    name, kind = re.sub(r"[\s-]+", "_", key(name.strip(_EDGE + "-"))), key(kind.strip(_EDGE))
    value = " ".join(pair.group(2).split()).strip("\"'")
    if name not in TEXTS:
        limit_named(name, _LAYOUT)
    if kind and name != "max_escape":
        raise KdedgeError(f"Only max_escape can be set for one kind of defect, not {name!r}.")
    return (name, kind), value if name in TEXTS else parse_number(name, value)
